/* Preloaded into a clone's QEMU, so that the snapshot's memory file can stay read-only to it.
 *
 * QEMU opens a memory backend for writing even when it maps it privately, and punches holes in it when
 * the guest frees pages. That would let one guest change the memory of every clone. Here the file is
 * opened read-only, and punching it does nothing; QEMU then drops its private copy of the pages, as
 * wanted. The file's mode is what protects it: without this library a clone just fails to start.
 *
 * QEMU is told that the mapping is shared, so that it leaves the memory out when it saves the VM's state.
 * Here the mapping is made private after all, and the node reads only the pages that the guest changed.
 */
#undef _FORTIFY_SOURCE
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static int memory_descriptor = -1;

static int open_guarded(const char *path, int flags, mode_t mode)
{
    const char *memory = getenv("CUBEWEB_SNAPSHOT_MEMORY");
    if (memory && strcmp(path, memory) == 0)
        return memory_descriptor = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

int open64(const char *path, int flags, ...)
{
    mode_t mode = 0;
    if ((flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE) {
        va_list arguments;
        va_start(arguments, flags);
        mode = va_arg(arguments, mode_t);
        va_end(arguments);
    }
    return open_guarded(path, flags, mode);
}

int __open64_2(const char *path, int flags)
{
    return open_guarded(path, flags, 0);
}

int fallocate64(int descriptor, int mode, off64_t offset, off64_t length)
{
    if (descriptor >= 0 && descriptor == memory_descriptor)
        return 0;
    return syscall(SYS_fallocate, descriptor, mode, offset, length);
}

void *mmap64(void *address, size_t length, int protection, int flags, int descriptor, off64_t offset)
{
    if (descriptor >= 0 && descriptor == memory_descriptor)
        flags = (flags & ~MAP_TYPE) | MAP_PRIVATE;
    return (void *)syscall(SYS_mmap, address, length, protection, flags, descriptor, offset);
}
