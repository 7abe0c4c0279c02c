/* Running programs, each as the leader of a session and process group of its own. */
#include "agent.h"

#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>

enum {
    WINDOW = 1 << 20, /* how much output may be on its way to the host, for each program */
    DYING_MS = 1000,  /* how long we wait for a killed group, whose zombies nobody may be reaping */
    LAST_MS = 2000,   /* how long the children of a program that has timed out may outlive it */
    READ_SIZE = 1 << 16,
    SHORTEST_TEXT = 5 /* a field's size and its zero */
};

enum Stage {
    FREE,
    RUNNING,
    GRACE, /* the program has ended, and its children may still print */
    KEPT,  /* what the program left running lives on */
    DYING
};

/* A program and its process group. */
typedef struct {
    enum Stage stage;
    uint32_t id, kill_id, stdin_id; /* the requests to answer; 0 is none */
    bool is_answered, has_succeeded, may_ask, has_no_strays, has_timed_out;
    pid_t pid;
    volatile pid_t *group; /* its entry in the guard's table; 0 once the group is empty, as its id may be reused */
    uint64_t flags, grace_ms, cores, began_us, stage_began_us, unconsumed;
    int pipes[3], start_error; /* our ends of stdin, stdout and stderr, and of a pipe for the errno of exec */
    Descriptors descriptors;
    Buffer input;           /* the bytes of a STDIN request that are not in the pipe yet */
    uint64_t input_written; /* how many of its bytes have gone into the pipe */
} Process;

static Process processes[MAX_PROCESSES];
static size_t slots_used;
static pid_t agent;
static int child_ended[2] = {-1, -1};

static void close_end(int *fd) {
    if (*fd >= 0) close(*fd);
    *fd = -1;
}

static void on_child_ended(int number) {
    int saved = errno;
    ssize_t ignored = write(child_ended[1], &number, 1);
    (void)ignored;
    errno = saved;
}

static int watch_children(void) {
    if (child_ended[0] >= 0) return 0;
    struct sigaction action = {.sa_handler = on_child_ended, .sa_flags = SA_RESTART | SA_NOCLDSTOP};
    return pipe2(child_ended, O_CLOEXEC | O_NONBLOCK) || sigaction(SIGCHLD, &action, NULL) ? errno : 0;
}

/* In the child. The kernel would silently leave out a core that it lacks. */
static void pin(uint64_t cores) {
    cpu_set_t wanted, given;
    CPU_ZERO(&wanted);
    for (size_t core = 0; core < 64; core++) {
        if (cores >> core & 1) CPU_SET(core, &wanted);
    }
    if (sched_setaffinity(0, sizeof wanted, &wanted) || sched_getaffinity(0, sizeof given, &given) ||
        CPU_COUNT(&given) != CPU_COUNT(&wanted)) {
        dprintf(STDERR_FILENO, "cannot use those cores: the device lacks one, or has switched it off\n");
        _exit(126);
    }
}

/* In the child. Only it gets the test's environment, and it inherits no ignored signal. */
static void become_program(Process *process, const int theirs[4], const char *cwd, char **argv, char **environment) {
    start_tracer(environment);
    setsid();
    *process->group = getpid();
    mark_process(agent, (size_t)(process - processes));
    for (int number = 1; number < NSIG; number++) signal(number, SIG_DFL);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) dup2(theirs[fd] < 0 ? STDOUT_FILENO : theirs[fd], fd);
    install_descriptors(&process->descriptors);
    environ = environment;
    if (process->cores) pin(process->cores);
    bool has_entered = !chdir(cwd);
    if (has_entered) execvp(argv[0], process->flags & RUN_NAMED ? argv + 1 : argv);
    int error = errno;
    dprintf(STDERR_FILENO, "cannot %s %s: %s\n", has_entered ? "run" : "enter", has_entered ? argv[0] : cwd,
            strerror(error));
    _exit(write(theirs[3], &error, sizeof error) > 0 && has_entered && error == ENOENT ? 127 : 126);
}

static bool make_pipe(int *ours, int *theirs, bool we_write) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC)) return false;
    *ours = ends[we_write];
    *theirs = ends[!we_write];
    if (we_write) fcntl(*ours, F_SETPIPE_SZ, 1); /* with room for one page, poll tells when the pipe is empty */
    return !fcntl(*ours, F_SETFL, O_NONBLOCK);
}

static bool make_pipes(Process *process, int theirs[4]) {
    int *ours = process->pipes;
    if (!(process->flags & RUN_STDIN)) theirs[0] = open("/dev/null", O_RDONLY | O_CLOEXEC);
    return (process->flags & RUN_STDIN ? make_pipe(&ours[0], &theirs[0], true) : theirs[0] >= 0) &&
           make_pipe(&ours[1], &theirs[1], false) &&
           (process->flags & RUN_MERGE || make_pipe(&ours[2], &theirs[2], false)) &&
           make_pipe(&process->start_error, &theirs[3], false) && (theirs[3] = out_of_the_way(theirs[3]));
}

static void release(Process *process) {
    for (size_t i = 0; i < 3; i++) close_end(&process->pipes[i]);
    close_end(&process->start_error);
    close_descriptors(&process->descriptors);
    free(process->input.data);
    *process->group = 0;
    *process = (Process){0};
}

static int start(Request *request, Process *process, const char *cwd, char **argv) {
    int theirs[4] = {-1, -1, -1, -1};
    char **environment = copy_environment(request->fields.size / SHORTEST_TEXT + ASKING_VARIABLES);
    while (request->fields.size) change_variable(environment, take_text(request));
    if (process->may_ask) prepare_to_ask(environment, process->id, cwd, argv[0]);
    process->began_us = now_us();
    process->pid = make_pipes(process, theirs) ? fork() : -1;
    if (process->pid == 0) become_program(process, theirs, cwd, argv, environment);
    int error = errno;
    free(environment);
    for (size_t i = 0; i < 4; i++) close_end(&theirs[i]);
    return process->pid > 0 ? NO_REPLY : error;
}

int handle_run(Request *request) {
    volatile pid_t *groups = guarded_groups();
    if (!groups || watch_children()) return errno;
    size_t slot = 0;
    while (slot < MAX_PROCESSES && processes[slot].stage != FREE) slot++;
    if (slot == MAX_PROCESSES) return EAGAIN;
    uint64_t flags = take_number(request), grace_ms = take_number(request), cores = take_number(request);
    const char *cwd = take_text(request);
    uint64_t descriptors = take_number(request), argc = take_number(request);
    if (!argc || argc > request->fields.size) return EPROTO;
    Process *process = &processes[slot];
    *process = (Process){.stage = RUNNING, .id = request->id, .group = &groups[slot], .flags = flags,
                         .grace_ms = grace_ms, .cores = cores, .pipes = {-1, -1, -1}, .start_error = -1,
                         .may_ask = flags & RUN_ASKS && open_questions()};
    if (slot >= slots_used) slots_used = slot + 1;
    agent = getpid();
    int result = open_descriptors(request, descriptors, &process->descriptors);
    char **argv = allocate(NULL, ((size_t)argc + 1) * sizeof *argv);
    size_t count = 0;
    while (count < argc && request->fields.size) argv[count++] = (char *)take_text(request);
    argv[count] = NULL;
    if (!result) result = count == argc ? start(request, process, cwd, argv) : EPROTO;
    if (result != NO_REPLY) release(process);
    free(argv);
    return result;
}

static Process *find(uint64_t id) {
    for (size_t i = 0; i < slots_used; i++) {
        if (processes[i].stage != FREE && processes[i].id == id) return &processes[i];
    }
    return NULL;
}

/* Return whether the host still reads the frames of this RUN. */
bool is_awaited(uint32_t id) {
    const Process *process = find(id);
    return process && process->may_ask;
}

static void answer(uint32_t *id) {
    if (*id) send_frame(*id, REPLY_DONE, NULL, 0);
    *id = 0;
}

static uint64_t unread_input(const Process *process) {
    int unread = 0;
    if (process->pipes[0] >= 0) ioctl(process->pipes[0], FIONREAD, &unread);
    return (uint64_t)unread;
}

/* Tell the host how much the program has read, so that it can leave the rest for whoever reads that input next. */
static void answer_stdin(Process *process) {
    if (!process->stdin_id) return;
    Buffer reply = {0};
    uint64_t unread = unread_input(process);
    put_number(&reply, process->input_written - unread);
    send_buffer(process->stdin_id, REPLY_DONE, &reply);
    if (unread || process->input.size) close_end(&process->pipes[0]);
    process->stdin_id = 0;
    process->input_written = process->input.size = 0;
}

static void pass_input(Process *process) {
    if (!process->stdin_id) return;
    Buffer *input = &process->input;
    ssize_t count = input->size ? write(process->pipes[0], input->data, input->size) : 0;
    if (count > 0) {
        process->input_written += (uint64_t)count;
        input->size -= (size_t)count;
        memmove(input->data, input->data + count, input->size);
    }
    struct pollfd end = {process->pipes[0], 0, 0};
    bool has_no_reader = poll(&end, 1, 0) > 0;
    if (has_no_reader || !(input->size || unread_input(process))) answer_stdin(process);
}

int handle_stdin(Request *request) {
    Process *process = find(take_number(request));
    Bytes bytes = take_bytes(request);
    if (!process || process->pipes[0] < 0 || process->is_answered) return 0;
    if (process->stdin_id) return EBUSY;
    if (!bytes.size) close_end(&process->pipes[0]);
    append(&process->input, bytes.data, bytes.size);
    process->stdin_id = request->id;
    pass_input(process);
    return NO_REPLY;
}

int handle_consumed(Request *request) {
    Process *process = find(take_number(request));
    uint64_t count = take_number(request);
    if (process) process->unconsumed -= count < process->unconsumed ? count : process->unconsumed;
    return NO_REPLY;
}

int handle_kill(Request *request) {
    Process *process = find(take_number(request));
    if (!process) return 0;
    if (process->kill_id) return EALREADY;
    process->kill_id = request->id;
    if (process->stage == RUNNING) kill(process->pid, SIGKILL); /* the rest of its group follows when it is reaped */
    return NO_REPLY;
}

/* Pass on one read of a pipe, and return its size. Once the program has ended or timed out, output is dropped. */
static size_t pass_output(Process *process, int stream) {
    static uint8_t data[READ_SIZE];
    if (process->pipes[stream] < 0) return 0;
    ssize_t count = read(process->pipes[stream], data, sizeof data);
    if (count == 0) close_end(&process->pipes[stream]);
    if (count <= 0) return 0;
    if (!process->is_answered && !process->has_timed_out) {
        send_frame(process->id, stream == STDOUT_FILENO ? REPLY_STDOUT : REPLY_STDERR, data, (size_t)count);
        process->unconsumed += (uint64_t)count;
    }
    return (size_t)count;
}

/* Send what is in the pipes now, whatever the window. */
static void flush_output(Process *process) {
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++) {
        int left = 0;
        if (process->pipes[stream] >= 0) ioctl(process->pipes[stream], FIONREAD, &left);
        for (size_t count = 1; left > 0 && count; left -= (int)count) count = pass_output(process, stream);
    }
}

int handle_signal(Request *request) {
    Process *process = find(take_number(request));
    int number = (int)take_number(request);
    if (!process || process->stage != RUNNING) return NO_REPLY;
    if (number == SIGSTKFLT) { /* it has timed out, and our library records where each of its processes is */
        flush_output(process);
        process->has_timed_out = true;
        process->grace_ms = LAST_MS;
    }
    kill(number == SIGSTKFLT ? -process->pid : process->pid, number);
    return NO_REPLY;
}

static void answer_run(Process *process, enum ReplyKind kind) {
    flush_output(process);
    answer_stdin(process);
    Buffer health = {0};
    put_health(&health);
    send_buffer(process->id, kind, &health);
    process->is_answered = true;
    process->unconsumed = 0;
}

static void enter(Process *process, enum Stage stage) {
    process->stage = stage;
    process->stage_began_us = now_us();
}

static void reap(Process *process) {
    int status = 0, error = 0;
    struct rusage usage;
    if (wait4(process->pid, &status, WNOHANG, &usage) != process->pid) return;
    enter(process, GRACE);
    if (process->has_timed_out) kill(-process->pid, SIGSTKFLT); /* a tracer may have taken the first one with it */
    process->has_succeeded = !status;
    if (read(process->start_error, &error, sizeof error) != sizeof error) error = 0;
    Buffer report = {0};
    put_number(&report, (uint64_t)process->pid);
    put_number(&report, (uint64_t)status);
    put_number(&report, (uint64_t)error);
    put_number(&report, process->stage_began_us - process->began_us);
    put_number(&report, (uint64_t)usage.ru_maxrss);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    put_number(&report, (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000);
    put_offsets(&report, &process->descriptors);
    send_buffer(process->id, REPLY_EXITED, &report);
}

/* Return whether anything is left of the program. */
static bool signal_all(Process *process, int number) {
    if (*process->group > 0 && kill(-*process->group, number)) *process->group = 0;
    if (!process->has_no_strays && (number || !*process->group)) {
        process->has_no_strays = !signal_strays(agent, (size_t)(process - processes), 1, number) && !*process->group;
    }
    return !process->has_no_strays;
}

static uint64_t stage_ms(const Process *process) { return (now_us() - process->stage_began_us) / 1000; }

static void tend(Process *process) {
    if (process->stage == RUNNING) reap(process);
    pass_input(process);
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++) {
        if (process->unconsumed < WINDOW) pass_output(process, stream);
    }
    if (process->stage == RUNNING) return;
    bool is_alive = signal_all(process, 0);
    bool is_quiet = process->pipes[STDOUT_FILENO] < 0 && process->pipes[STDERR_FILENO] < 0;
    if (process->stage == GRACE && (is_quiet || stage_ms(process) >= process->grace_ms)) {
        enter(process, process->flags & RUN_KEEP ? KEPT : DYING);
    }
    bool has_left_nothing = process->stage == KEPT && is_quiet && !is_alive;
    if (process->stage != DYING && (process->kill_id || has_left_nothing)) enter(process, DYING);
    if (process->stage == KEPT && !process->is_answered) answer_run(process, REPLY_KEPT);
    if (process->stage == DYING && (!signal_all(process, SIGKILL) || stage_ms(process) >= DYING_MS)) {
        answer_run(process, REPLY_DONE);
        answer(&process->kill_id);
        if (process->has_succeeded) end_turn(process->id);
        release(process);
    }
}

/* Do whatever can be done for each program without waiting. */
void tend_processes(void) {
    char signals[64];
    while (child_ended[0] >= 0 && read(child_ended[0], signals, sizeof signals) == sizeof signals) {
    }
    for (size_t i = 0; i < slots_used; i++) {
        if (processes[i].stage != FREE) tend(&processes[i]);
    }
}

/* Fill in what to wait for, up to MAX_WATCHED entries, and shorten the timeout if need be. Return the count. */
size_t watch_processes(struct pollfd *watched, int *timeout_ms) {
    size_t count = 0;
    watched[count++] = (struct pollfd){child_ended[0], POLLIN, 0};
    watched[count++] = watch_questions();
    for (size_t i = 0; i < slots_used; i++) {
        const Process *process = &processes[i];
        if (process->stage == FREE) continue;
        if (process->stage == GRACE || process->stage == DYING) *timeout_ms = 5;
        if (process->stdin_id) watched[count++] = (struct pollfd){process->pipes[0], POLLOUT, 0};
        for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO && process->unconsumed < WINDOW; stream++) {
            watched[count++] = (struct pollfd){process->pipes[stream], POLLIN, 0};
        }
    }
    return count;
}
