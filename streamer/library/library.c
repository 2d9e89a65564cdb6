/* What the kernels cannot do for themselves: map the file, own memory, and tell the time.
 *
 * A call borrows the current mapping and an idle workspace. The lock is held only to take and return them.
 */
#include "streamer.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* Written by build.py: the numbers that the kernels share with this file, and ERROR_CASES. */
#include "constants.h"

/* The file is looked at no more often than this. */
#define CHECK_EVERY_NS 50000000

/* As Numba compiles a kernel: it stores its result, and returns 0 unless it raised an exception. */
int32_t streamer_kernel_check_file(int64_t *, void **, const void *base, int64_t size, int64_t known);
int32_t streamer_kernel_live_fact(int64_t *, void **, const void *base, int64_t record, int64_t is_version);
int32_t streamer_kernel_serve(int64_t *, void **, const void *base, int64_t record, void *workspace,
                              int64_t workspace_bytes, int64_t task, const void *body, int64_t size,
                              int64_t now_ns);
/* Only the other kernels call it. */
void streamer_kernel__extract(void);

typedef struct {
    void *base;
    struct stat status;
    int64_t record; /* The newest one that has been checked. */
    int users;      /* The calls that use it, and the model while it is the current one. */
} mapping;

typedef struct workspace {
    struct workspace *next_idle;
    size_t bytes;
    int64_t words[];
} workspace;

struct streamer_model {
    char *path;
    pthread_mutex_t lock;
    mapping *current;
    workspace *idle;
    int64_t checked_ns;
    int is_checking;
};

typedef struct {
    mapping *file;
    int64_t record;
    workspace *work; /* NULL if none was idle. */
    int64_t now_ns;
} loan;

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * (int64_t)1000000000 + now.tv_nsec;
}

static int64_t newest_record(const mapping *file, int64_t known) {
    int64_t record;
    void *raised;
    int status = streamer_kernel_check_file(&record, &raised, file->base, file->status.st_size, known);
    return status ? STREAMER_DAMAGED : record;
}

static void unmap(mapping *file) {
    munmap(file->base, file->status.st_size);
    free(file);
}

/* Returns NULL and sets errno on failure. */
static mapping *map(const char *path) {
    /* A named pipe must not hold up a request. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return NULL;
    mapping found = {.base = MAP_FAILED, .users = 1};
    errno = EBADMSG;
    if (fstat(descriptor, &found.status) == 0 && found.status.st_size)
        found.base = mmap(NULL, found.status.st_size, PROT_READ, MAP_SHARED, descriptor, 0);
    int cause = errno;
    close(descriptor);
    if (found.base != MAP_FAILED) {
        found.record = newest_record(&found, 0);
        mapping *file = found.record < 0 ? NULL : malloc(sizeof *file);
        if (file) return memcpy(file, &found, sizeof found);
        cause = found.record == OTHER_FORMAT ? ENOTSUP : found.record < 0 ? EBADMSG : ENOMEM;
        munmap(found.base, found.status.st_size);
    }
    errno = cause;
    return NULL;
}

/* Take up any new version. One thread at a time does it, while the others go on with the last. */
static void check(streamer_model *model) {
    mapping *last = model->current;
    struct stat status;
    int is_replaced = stat(model->path, &status) == 0 &&
                      (status.st_ino != last->status.st_ino || status.st_dev != last->status.st_dev);
    mapping *next = is_replaced ? map(model->path) : NULL;
    int64_t record = newest_record(last, last->record);

    pthread_mutex_lock(&model->lock);
    if (record > 0) last->record = record;
    if (next) model->current = next;
    int is_unused = next && --last->users == 0;
    /* A file that is refused would be refused again, and to check it takes time. */
    model->checked_ns = now_ns() + (is_replaced && !next ? 20 * (int64_t)CHECK_EVERY_NS : 0);
    model->is_checking = 0;
    pthread_mutex_unlock(&model->lock);
    if (is_unused) unmap(last);
}

static loan borrow(streamer_model *model) {
    loan lent = {.now_ns = now_ns()};
    pthread_mutex_lock(&model->lock);
    /* The clock may also have been set back. */
    int64_t since_ns = lent.now_ns - model->checked_ns;
    if ((since_ns > CHECK_EVERY_NS || since_ns < -40 * (int64_t)CHECK_EVERY_NS) && !model->is_checking) {
        model->is_checking = 1;
        pthread_mutex_unlock(&model->lock);
        check(model);
        pthread_mutex_lock(&model->lock);
    }
    lent.file = model->current;
    lent.file->users++;
    lent.record = lent.file->record;
    lent.work = model->idle;
    if (lent.work) model->idle = lent.work->next_idle;
    pthread_mutex_unlock(&model->lock);
    return lent;
}

static void give_back(streamer_model *model, loan lent) {
    pthread_mutex_lock(&model->lock);
    if (lent.work) {
        lent.work->next_idle = model->idle;
        model->idle = lent.work;
    }
    int is_unused = --lent.file->users == 0;
    pthread_mutex_unlock(&model->lock);
    if (is_unused) unmap(lent.file);
}

/* A larger one in place of one that was too small, or a first one. */
static workspace *grown(workspace *old) {
    size_t bytes = old ? 2 * (size_t)(old->words[NEXT] - (intptr_t)old->words) : FIRST_BYTES;
    free(old);
    workspace *work = calloc(1, sizeof *work + bytes);
    if (!work) return NULL;
    work->bytes = bytes;
    work->words[EXTRACTOR] = (intptr_t)streamer_kernel__extract;
    return work;
}

static void describe(const workspace *work, streamer_info *info) {
    size_t size = work ? work->words[NAME_SIZE] : 0;
    if (size >= sizeof info->model) size = sizeof info->model - 1;
    if (size) memcpy(info->model, (const char *)(intptr_t)work->words[NAME_AT], size);
    info->model[size] = 0;
    info->version = work ? work->words[VERSION] : 0;
    info->event = work ? work->words[EVENT_AT_FAULT] : -1;
}

static int ask(streamer_model *model, int task, const void *request, size_t size, void *out, size_t item_bytes,
               size_t room, streamer_info *info) {
    loan lent = borrow(model);
    int64_t count = STREAMER_NO_MEMORY;
    void *raised;
    if (!lent.work) lent.work = grown(NULL);
    while (lent.work) {
        if (streamer_kernel_serve(&count, &raised, lent.file->base, lent.record, lent.work->words,
                                  lent.work->bytes, task, request, size, lent.now_ns))
            count = STREAMER_DAMAGED;
        if (count != NEEDS_WORKSPACE) break;
        count = STREAMER_NO_MEMORY;
        lent.work = grown(lent.work);
    }
    if (count > 0 && (size_t)count > room) count = STREAMER_NO_ROOM;
    if (count > 0) memcpy(out, (char *)lent.work->words + lent.work->words[ANSWER], count * item_bytes);
    if (info) describe(lent.work, info);
    give_back(model, lent);
    return (int)count;
}

static int64_t live_fact(streamer_model *model, int is_version) {
    int64_t fact;
    void *raised;
    loan lent = borrow(model);
    streamer_kernel_live_fact(&fact, &raised, lent.file->base, lent.record, is_version);
    give_back(model, lent);
    return fact;
}

/* A daemon may change its folder later. Links are left as they are, since they may be pointed elsewhere. */
static char *absolute(const char *file) {
    if (file[0] == '/') return strdup(file);
    char *folder = getcwd(NULL, 0);
    char *path = folder ? malloc(strlen(folder) + strlen(file) + 2) : NULL;
    if (path) strcat(strcat(strcpy(path, folder), "/"), file);
    free(folder);
    return path;
}

streamer_model *streamer_open(const char *file) {
    streamer_model *model = calloc(1, sizeof *model);
    if (!model) return NULL;
    model->path = absolute(file);
    model->current = model->path ? map(model->path) : NULL;
    if (!model->current) {
        int cause = errno;
        free(model->path);
        free(model);
        errno = cause;
        return NULL;
    }
    pthread_mutex_init(&model->lock, NULL);
    return model;
}

void streamer_close(streamer_model *model) {
    if (!model) return;
    for (workspace *next; model->idle; model->idle = next) {
        next = model->idle->next_idle;
        free(model->idle);
    }
    unmap(model->current);
    pthread_mutex_destroy(&model->lock);
    free(model->path);
    free(model);
}

int streamer_score(streamer_model *model, const void *request, size_t size, double *scores, size_t room) {
    return ask(model, PREDICT, request, size, scores, sizeof *scores, room, NULL);
}

int streamer_score_with_info(streamer_model *model, const void *request, size_t size, double *scores,
                             size_t room, streamer_info *info) {
    return ask(model, PREDICT, request, size, scores, sizeof *scores, room, info);
}

int streamer_rank(streamer_model *model, const void *request, size_t size, streamer_winner *winners,
                  size_t room, streamer_info *info) {
    return ask(model, RANK, request, size, winners, sizeof *winners, room, info);
}

int64_t streamer_version(streamer_model *model) { return live_fact(model, 1); }

double streamer_age_s(streamer_model *model) {
    int64_t created_ms = live_fact(model, 0);
    double age_s = now_ns() / 1e9 - created_ms / 1e3;
    return age_s > 0 ? age_s : 0;
}

const char *streamer_error(int error) {
    switch (error) {
        ERROR_CASES
    }
    return error < 0 ? "unknown error" : "no error";
}
