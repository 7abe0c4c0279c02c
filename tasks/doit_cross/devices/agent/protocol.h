/* The frames that the host and the agent exchange. transports/protocol.py is the host's half of this file.
 *
 * The agent first writes GREETING, and the host sends nothing until it has seen that. Each frame then has a header of
 * nine bytes: the size of its body (32 bits), a request id (32 bits) and its kind (8 bits). A body is a row of fields.
 * A number has 64 bits. A string is its size (32 bits), its bytes and a zero. All is little-endian.
 *
 * The host need not wait for one reply before it sends the next request. Requests are carried out in order, and each
 * ends with one DONE or FAILED that bears its id, except those marked "no reply".
 */
#ifndef PROTOCOL_H
#define PROTOCOL_H

#define GREETING "<doit-cross agent>"

enum { HEADER_SIZE = 9, MAX_BODY_SIZE = 4 << 20, CHUNK_SIZE = 1 << 18 };

/* Paths are relative to the agent's folder. A "status" is a path, mode, size, inode, mtime and ctime. "Health" is
 * whether the lease is still held, whether another job wants it, and the free bytes on the disk. */
enum RequestKind {
    REQUEST_DESCRIBE = 1, /* patterns of ELF interpreters... -> folder, then the sections of description.py */
    REQUEST_PING,         /* -> health */
    REQUEST_LEASE,        /* holder, milliseconds of silence allowed -> whether it was taken, the holder */
    REQUEST_RELEASE,      /* -> */
    REQUEST_STAT,         /* paths... -> the status of those that exist */
    REQUEST_LIST,         /* path, ListFlags -> the status of it and of all below it, with paths relative to it */
    REQUEST_HASH,         /* path -> MD5 */
    REQUEST_READ,         /* path, offset -> up to CHUNK_SIZE bytes */
    REQUEST_REMOVE,       /* paths... -> */
    REQUEST_MKDIR,        /* paths... -> */
    REQUEST_PLACE,        /* (source, path, Placement, mode, mtime, size)... -> the status of each path */
    REQUEST_BEGIN,        /* whether to hash; no reply. Starts a new file, to which the next three append. */
    REQUEST_INSERT,       /* bytes; no reply */
    REQUEST_INFLATE,      /* a raw deflate stream of up to CHUNK_SIZE bytes; no reply */
    REQUEST_COPY,         /* path, offset, size; no reply */
    REQUEST_COMMIT,       /* path, mode, mtime, the MD5 if it was hashed -> its status, or the first error since BEGIN */
    REQUEST_RUN,          /* RunFlags, grace in milliseconds, a mask of cores or 0, cwd, the number of descriptors,
                           * argc, descriptors..., argv..., NAME=VALUE or NAME to unset...
                           * -> STDOUT, STDERR, QUESTION, EXITED and KEPT frames, and then health
                           * A descriptor is "NUMBER ACCESS OFFSET PATH". ACCESS is open()'s, plus 4 to append. The
                           * path "&N" is a copy of the descriptor N. */
    REQUEST_STDIN,        /* the id of a RUN, bytes or none to close -> how many the program read, once it has
                           * read them all or can read no more. One at a time. */
    REQUEST_CONSUMED,     /* the id of a RUN, how many bytes of its output the host has dealt with; no reply */
    REQUEST_KILL,         /* the id of a RUN -> once all its processes are gone */
    REQUEST_SIGNAL,       /* the id of a RUN, a signal for its program; no reply */
    REQUEST_ANSWER,       /* the asker of a QUESTION, bytes; no reply */
    REQUEST_XOR,          /* path, offset, a stream as for INFLATE; no reply. Appends those bytes XOR the file's. */
    REQUEST_WATCH,        /* the number of an inotify instance, paths... or none to close it -> each watch descriptor */
    REQUEST_CHANGES,      /* the number of an inotify instance -> its new events, as bytes... */
    REQUEST_EXAMINE,      /* any paths... -> the status of the files that they lead to */
    REQUEST_READ_LINK,    /* paths... -> the text of each, which is empty if it is no link */
    REQUEST_QUEUE,        /* as RUN, which it becomes after STARTED; see queue.c */
    REQUEST_DEQUEUE,      /* the id of a QUEUE, which ends with DONE if it has not started; no reply */
    REQUEST_KINDS
};

enum ReplyKind {
    REPLY_DONE = 1,
    REPLY_FAILED, /* errno, a message */
    REPLY_PART,   /* the first fields of a long reply */
    REPLY_STDOUT, /* bytes, not as a field */
    REPLY_STDERR, /* the same */
    REPLY_EXITED, /* pid, wait status, errno if it could not be started, microseconds, peak memory in KB, the time
                   * of day in microseconds, bytes with each descriptor's offset as a number */
    REPLY_ALIVE,  /* says that a long request is under way */
    REPLY_QUESTION, /* the asker, bytes */
    REPLY_KEPT,     /* health. The program has left processes running, which may still ask. */
    REPLY_STARTED
};

enum Placement {
    PLACE_COPY,
    PLACE_BLOB_LINK,
    PLACE_LINK,        /* the source is its text */
    PLACE_PLACEHOLDER, /* a file with no content yet, which the library knows by its atime */
    PLACE_FILL,        /* copy into a placeholder */
    PLACE_FOLDER       /* it may exist */
};

enum ListFlags {
    LIST_FOLLOW = 1, /* follow symbolic links */
    LIST_SHALLOW = 2 /* do not enter subfolders */
};

enum RunFlags {
    RUN_MERGE = 1, /* stderr goes into stdout's pipe, which keeps their order */
    RUN_STDIN = 2, /* stdin is a pipe, and not /dev/null */
    RUN_KEEP = 4,  /* what the program leaves running lives until KILL */
    RUN_NAMED = 8, /* the first of argv is only the file to run, and the second is the program's argv[0] */
    RUN_ASKS = 16  /* the program may ask the host questions; see questions.c */
};

#endif
