/* Prints the µs of CPU that streamer_score takes: calls FILE REQUESTS. Each request follows its 32-bit size. */
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "streamer.h"

#define ROUNDS 100

int main(int argc, char **argv) {
    static char requests[8 << 20];
    streamer_model *model = argc == 3 ? streamer_open(argv[1]) : NULL;
    FILE *file = model ? fopen(argv[2], "rb") : NULL;
    if (!file) return 1;
    size_t end = fread(requests, 1, sizeof requests, file);
    long calls = 0;
    clock_t began = clock();
    for (int round = 0; round < ROUNDS; round++) {
        uint32_t size;
        for (size_t at = 0; at < end; at += sizeof size + size, calls++) {
            double scores[100];
            memcpy(&size, requests + at, sizeof size);
            if (streamer_score(model, requests + at + sizeof size, size, scores, 100) < 1) return 1;
        }
    }
    printf("%f\n", 1e6 * (clock() - began) / CLOCKS_PER_SEC / calls);
}
