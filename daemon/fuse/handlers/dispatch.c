/* Which handler serves which opcode. */
#include "daemon/fuse/handlers/handlers.h"

/* Only a mount of type fuseblk gets this, and umount waits for the answer. */
static void on_destroy(struct handlers *handlers, const struct fuse_in_header *header)
{
    wire_reply_error(handlers->requests.kcache->env.fd, header->unique, 0);
}

static const struct {
    const char *name; /* in statistics */
    request_step *request;
    message_handler *message;
} opcodes[FRONT_OPCODES] = {
    [FUSE_LOOKUP] = {"lookup", .request = on_lookup},
    [FUSE_FORGET] = {"forget", .message = on_forget},
    [FUSE_GETATTR] = {"getattr", .request = on_getattr},
    [FUSE_SETATTR] = {"setattr", .request = on_setattr},
    [FUSE_READLINK] = {"readlink", .request = on_readlink},
    [FUSE_SYMLINK] = {"symlink", .request = on_symlink},
    [FUSE_MKNOD] = {"mknod", .request = on_mknod},
    [FUSE_MKDIR] = {"mkdir", .request = on_mkdir},
    [FUSE_UNLINK] = {"unlink", .request = on_remove},
    [FUSE_RMDIR] = {"rmdir", .request = on_remove},
    [FUSE_RENAME] = {"rename", .request = on_rename},
    [FUSE_LINK] = {"link", .request = on_link},
    [FUSE_OPEN] = {"open", .request = on_open},
    [FUSE_READ] = {"read", .request = on_read},
    [FUSE_WRITE] = {"write", .request = on_write},
    [FUSE_STATFS] = {"statfs", .request = on_statfs},
    [FUSE_RELEASE] = {"release", .message = on_release},
    [FUSE_FSYNC] = {"fsync", .request = on_fsync},
    [FUSE_SETXATTR] = {"setxattr", .request = on_setxattr},
    [FUSE_GETXATTR] = {"getxattr", .request = on_getxattr},
    [FUSE_LISTXATTR] = {"listxattr", .request = on_listxattr},
    [FUSE_REMOVEXATTR] = {"removexattr", .request = on_removexattr},
    [FUSE_FLUSH] = {"flush", .message = on_flush},
    [FUSE_INIT] = {.name = "init"},
    [FUSE_OPENDIR] = {"opendir", .request = on_open},
    [FUSE_READDIR] = {"readdir", .request = on_readdir},
    [FUSE_RELEASEDIR] = {"releasedir", .message = on_release},
    [FUSE_FSYNCDIR] = {"fsyncdir", .request = on_fsync},
    [FUSE_GETLK] = {"getlk", .message = on_lock},
    [FUSE_SETLK] = {"setlk", .message = on_lock},
    [FUSE_SETLKW] = {"setlkw", .message = on_lock},
    [FUSE_CREATE] = {"create", .request = on_create},
    [FUSE_INTERRUPT] = {"interrupt", .message = on_interrupt},
    [FUSE_DESTROY] = {.message = on_destroy},
    [FUSE_IOCTL] = {"ioctl", .request = on_ioctl},
    [FUSE_POLL] = {.name = "poll"},
    [FUSE_BATCH_FORGET] = {"batch_forget", .message = on_batch_forget},
    [FUSE_FALLOCATE] = {"fallocate", .request = on_fallocate},
    [FUSE_READDIRPLUS] = {"readdirplus", .request = on_readdir},
    [FUSE_RENAME2] = {"rename2", .request = on_rename},
    [FUSE_LSEEK] = {"lseek", .request = on_lseek},
    [FUSE_COPY_FILE_RANGE] = {"copy_file_range", .request = on_copy_file_range},
    [FUSE_SYNCFS] = {"syncfs", .request = on_syncfs},
    [FUSE_TMPFILE] = {"tmpfile", .request = on_create},
    [FUSE_STATX] = {"statx", .request = on_getattr},
};

const char *front_opcode_name(unsigned opcode)
{
    return opcodes[opcode].name ? opcodes[opcode].name : "other";
}

void dispatch_message(struct handlers *handlers, const struct fuse_in_header *header, uint64_t now)
{
    unsigned opcode = counted_opcode(header);

    if (opcodes[opcode].request) {
        opcodes[opcode].request(request_begin(&handlers->requests, now));
        return;
    }
    if (opcodes[opcode].message)
        opcodes[opcode].message(handlers, header);
    else
        wire_reply_error(handlers->requests.kcache->env.fd, header->unique, -ENOSYS);
    requests_drop_message(&handlers->requests);
}
