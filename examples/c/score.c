/* Answers each line of its input, which is a body of POST /score or POST /rank, with a line of JSON.
 *
 *     streamer library lib
 *     cc examples/c/score.c -Ilib -Llib -lstreamer -Wl,-rpath,"$PWD/lib" -o score
 *     echo '{"events": [{"ad_id": 7}]}' | ./score score ads.map
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "streamer.h"

/* The most events that a request may have. */
#define ROOM 5000

static int print_scores(streamer_model *model, const char *body, size_t size) {
    static double scores[ROOM];
    int count = streamer_score(model, body, size, scores, ROOM);
    for (int i = 0; i < count; i++) printf("%s%.17g", i ? ", " : "", scores[i]);
    return count;
}

static int print_winners(streamer_model *model, const char *body, size_t size) {
    static streamer_winner winners[ROOM];
    int count = streamer_rank(model, body, size, winners, ROOM, NULL);
    for (int i = 0; i < count; i++)
        printf("%s{\"index\": %" PRId64 ", \"probability\": %.17g, \"price\": %.17g}", i ? ", " : "",
               winners[i].index, winners[i].probability, winners[i].price);
    return count;
}

int main(int argc, char **argv) {
    if (argc != 3 || (strcmp(argv[1], "score") && strcmp(argv[1], "rank"))) {
        fprintf(stderr, "usage: %s score|rank FILE\n", argv[0]);
        return 2;
    }
    streamer_model *model = streamer_open(argv[2]);
    if (!model) {
        perror(argv[2]);
        return 1;
    }
    int has_failed = 0;
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; (size = getline(&line, &capacity, stdin)) > 0;) {
        printf("[");
        int count = (strcmp(argv[1], "rank") ? print_scores : print_winners)(model, line, size);
        printf("]\n");
        fflush(stdout);
        if (count < 0) fprintf(stderr, "%s\n", streamer_error(count));
        has_failed |= count < 0;
    }
    free(line);
    streamer_close(model);
    return has_failed;
}
