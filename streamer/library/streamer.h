/* Scores ads and runs auctions with the models in a file that `streamer follow` keeps.
 *
 * Link with -lstreamer. The library starts no thread, and any number of threads may share a model.
 * A process may fork while no call is under way, and its children go on with the same model.
 */
#ifndef STREAMER_H
#define STREAMER_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Errors are negative. Those from -1 to -99 are faults of the request, and these are the others. */
#define STREAMER_NO_ROOM (-100)
#define STREAMER_NO_MEMORY (-101)
#define STREAMER_DAMAGED (-102)

typedef struct streamer_model streamer_model;

/* Who answered a request, to log with the impression. */
typedef struct {
    int64_t version;
    int64_t event;   /* After an error, the index of the event at fault. Otherwise -1. */
    char model[256]; /* The model's name. It is empty if the request failed before one was chosen. */
} streamer_info;

typedef struct {
    int64_t index;      /* Its place among the candidates. */
    double probability; /* Of a click, at the slot that it won. */
    double price;       /* What a click costs. */
    double bid;
    double score;      /* What it was ranked by. */
    int64_t runner_up; /* The candidate that set the price, or -1 if the reserve did. */
    double runner_up_score;
    double reserve;
} streamer_winner;

/* Returns NULL and sets errno on failure: to EBADMSG for a damaged file, and to ENOTSUP for one that another
 * release keeps in another format. Later calls take up new versions, and keep the last if the file goes. */
streamer_model *streamer_open(const char *file);

/* No other call on the model may be under way. */
void streamer_close(streamer_model *model);

/* `request` is a body of POST /score, as JSON or msgpack. Returns the number of scores, or an error. */
int streamer_score(streamer_model *model, const void *request, size_t size, double *scores, size_t room);

/* The same. `info` may be NULL. */
int streamer_score_with_info(streamer_model *model, const void *request, size_t size, double *scores,
                             size_t room, streamer_info *info);

/* `request` is a body of POST /rank. Returns the number of winners, which are in the order of the slots, or
 * an error. `info` may be NULL. */
int streamer_rank(streamer_model *model, const void *request, size_t size, streamer_winner *winners,
                  size_t room, streamer_info *info);

/* The live model's version, and the seconds since its learner made it. */
int64_t streamer_version(streamer_model *model);
double streamer_age_s(streamer_model *model);

/* An error in words. The text is never freed. */
const char *streamer_error(int error);

#ifdef __cplusplus
}
#endif
#endif
