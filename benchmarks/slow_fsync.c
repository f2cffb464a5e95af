/* Preloaded into the servers of both sides, so that each fsync takes longer. */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int descriptor) {
    usleep(MICROSECONDS);
    return syscall(SYS_fsync, descriptor);
}

int fdatasync(int descriptor) {
    usleep(MICROSECONDS);
    return syscall(SYS_fdatasync, descriptor);
}
