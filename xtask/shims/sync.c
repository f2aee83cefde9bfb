/* Changes what a sync costs, for any program that syncs through libc. Load it with LD_PRELOAD.
 *
 *   SYNC_SHIM_DELAY_US    microseconds added to each sync
 *   SYNC_SHIM_IN_FLIGHT   how many delays may run at once, as a disk's queue bounds them (default 1)
 *   SYNC_SHIM_SKIP        if 1, report success without syncing: a power cut must then lose data
 *   SYNC_SHIM_COUNT_FILE  an existing file of 8 bytes that holds the number of syncs so far
 *
 * A program that makes the system call itself, or opens files with O_SYNC, passes the shim by. The
 * count is how a caller finds that out, instead of measuring a disk that was never slowed.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long delay_us;
static long skip;
static sem_t queue_slots;
static _Atomic uint64_t *count;

static _Noreturn void refuse(const char *name, const char *expected) {
    fprintf(stderr, "sync shim: %s must be %s\n", name, expected);
    _exit(2);
}

static long number(const char *name, long least, long fallback) {
    const char *text = getenv(name);
    if (text == NULL) return fallback;
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end != '\0' || value < least) {
        refuse(name, least > 0 ? "a number above 0" : "a number, 0 or more");
    }
    return value;
}

__attribute__((constructor)) static void configure(void) {
    delay_us = number("SYNC_SHIM_DELAY_US", 0, 0);
    skip = number("SYNC_SHIM_SKIP", 0, 0);
    sem_init(&queue_slots, 0, (unsigned)number("SYNC_SHIM_IN_FLIGHT", 1, 1));

    const char *path = getenv("SYNC_SHIM_COUNT_FILE");
    if (path == NULL) return;
    /* A shared mapping stays readable after kill -9 and costs no system call per sync. */
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0 || lseek(file, 0, SEEK_END) < (off_t)sizeof *count) {
        refuse("SYNC_SHIM_COUNT_FILE", "a writable file of 8 bytes");
    }
    count = mmap(NULL, sizeof *count, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (count == MAP_FAILED) refuse("SYNC_SHIM_COUNT_FILE", "a file that can be mapped");
    close(file);
}

static void wait_for_the_disk(void) {
    while (sem_wait(&queue_slots) != 0 && errno == EINTR) {}
    struct timespec left = {.tv_sec = delay_us / 1000000, .tv_nsec = delay_us % 1000000 * 1000};
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {}
    sem_post(&queue_slots);
}

static int sync_with(long system_call, int file) {
    if (count != NULL) atomic_fetch_add(count, 1);
    if (delay_us > 0) wait_for_the_disk();
    return skip ? 0 : (int)syscall(system_call, file);
}

int fsync(int file) { return sync_with(SYS_fsync, file); }
int fdatasync(int file) { return sync_with(SYS_fdatasync, file); }
int syncfs(int file) { return sync_with(SYS_syncfs, file); }
