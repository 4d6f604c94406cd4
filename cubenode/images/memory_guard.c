/* Preloaded into a clone's QEMU, so that the snapshot's memory file can stay read-only to it.
 *
 * QEMU opens a memory backend for writing even when it maps it privately, and punches holes in it when
 * the guest frees pages. That would let one guest change the memory of every clone. Here the file is
 * opened read-only, and punching it does nothing; QEMU then drops its private copy of the pages, as
 * wanted. The file's mode is what protects it: without this library a clone just fails to start.
 *
 * QEMU is told that the mapping is shared, so that it leaves the memory out when it saves the VM's state.
 * Here the mapping is made private after all, and the node reads only the pages that the guest changed.
 *
 * Saved pages are mapped over the snapshot's, when the node asks for that. cubenode/vm/memory_layers.py
 * writes the list of them, and reads the marks that are left here for what the guest has freed.
 */
#undef _FORTIFY_SOURCE
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PAGE ((uint64_t)4096)
#define FREED_BLOCK ((off64_t)2 << 20)

/* Pages of the memory, and where they begin in a layer. With no name they are the snapshot's. */
struct extent {
    uint32_t page, count, at;
    char layer[44];
};

static int memory_descriptor = -1;
static char *memory_start;
static size_t memory_length;

static int open_in_folder(const char *name, int flags)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", getenv("CUBEWEB_VM_FOLDER"), name);
    return syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC);
}

static void mark_freed(off64_t offset, off64_t length)
{
    static int marks = -1;
    if (marks < 0)
        marks = open_in_folder("freed", O_WRONLY);
    for (off64_t block = (offset + FREED_BLOCK - 1) / FREED_BLOCK; block < (offset + length) / FREED_BLOCK; block++)
        syscall(SYS_pwrite64, marks, "\1", 1, block);
}

static int map_extent(const struct extent *extent, int descriptor)
{
    if (((uint64_t)extent->page + extent->count) * PAGE > memory_length)
        return EINVAL;
    long mapped = syscall(SYS_mmap, memory_start + extent->page * PAGE, extent->count * PAGE, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, descriptor, extent->at * PAGE);
    return mapped == -1 ? errno : 0;
}

/* Returns the number of an error, or 0. The list is sorted by layer. */
static int map_layers(void)
{
    FILE *list = fdopen(open_in_folder("extents", O_RDONLY), "r");
    if (!list)
        return errno;
    struct extent extent;
    char opened[sizeof extent.layer] = "";
    int layer = -1, error = 0;
    while (!error && fread(&extent, sizeof extent, 1, list)) {
        extent.layer[sizeof extent.layer - 1] = 0;
        if (*extent.layer && strcmp(opened, extent.layer) != 0) {
            close(layer);
            layer = open_in_folder(strcpy(opened, extent.layer), O_RDONLY);
        }
        error = map_extent(&extent, *extent.layer ? layer : memory_descriptor);
    }
    close(layer);
    fclose(list);
    return error;
}

/* The node asks through the monitor's `pmemsave`, which opens a file on the main thread and reports a failure. */
FILE *fopen64(const char *path, const char *mode)
{
    FILE *(*real)(const char *, const char *) = dlsym(RTLD_NEXT, "fopen64");
    if (strcmp(path, "/dev/null/map-layers") != 0)
        return real(path, mode);
    return (errno = map_layers()) ? NULL : real("/dev/null", mode);
}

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
    if (descriptor < 0 || descriptor != memory_descriptor)
        return syscall(SYS_fallocate, descriptor, mode, offset, length);
    mark_freed(offset, length);
    return 0;
}

void *mmap64(void *address, size_t length, int protection, int flags, int descriptor, off64_t offset)
{
    if (descriptor < 0 || descriptor != memory_descriptor)
        return (void *)syscall(SYS_mmap, address, length, protection, flags, descriptor, offset);
    flags = (flags & ~MAP_TYPE) | MAP_PRIVATE;
    memory_length = length;
    return memory_start = (void *)syscall(SYS_mmap, address, length, protection, flags, descriptor, offset);
}
