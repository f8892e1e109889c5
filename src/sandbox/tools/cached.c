// `/drv/cached COMMAND ARG…` runs a command, or has drv replay what the command did before.
//
// This program is static and uses no C library, so it runs on any toolchain. It makes no decision: drv does, from
// outside the sandbox. `src/builder/command_cache/connection.rs` is the other end, and describes the messages.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The parts of the x86-64 Linux ABI that this program uses.
enum {
  SYS_READ = 0, SYS_CLOSE = 3, SYS_FSTAT = 5, SYS_SIGACTION = 13, SYS_SIGPROCMASK = 14, SYS_DUP2 = 33, SYS_GETPID = 39,
  SYS_SOCKET = 41, SYS_CONNECT = 42, SYS_SENDTO = 44, SYS_SENDMSG = 46, SYS_FORK = 57, SYS_EXECVE = 59, SYS_WAIT4 = 61,
  SYS_KILL = 62, SYS_SIGTIMEDWAIT = 128, SYS_PRCTL = 157, SYS_EXIT_GROUP = 231, SYS_PIPE2 = 293, SYS_SECCOMP = 317,
  SYS_WRITE = 1,
};
enum { ENOENT = 2, ENOEXEC = 8, EACCES = 13, ENOTDIR = 20, EINVAL = 22 };
enum { SIGNAL_KILL = 9, SIGNAL_CHILD = 17, SIG_UNBLOCK = 1, SIG_SETMASK = 2 };
enum { AF_UNIX = 1, SOCK_STREAM = 1, CLOEXEC = 02000000, MSG_NOSIGNAL = 0x4000, SOL_SOCKET = 1, SCM_RIGHTS = 1 };
enum { SET_MODE_FILTER = 1, NEW_LISTENER = 1 << 3, WAIT_KILLABLE_RECV = 1 << 5 };
enum { S_IFMT = 0170000, S_IFIFO = 0010000, WNOHANG = 1, PR_SET_PDEATHSIG = 1, PATH_MAX = 4096 };

// The filter of an observed command makes `prctl` with this option return zero. The kernel knows no such option.
enum { PR_IS_OBSERVED = 0x64727621 };
enum { EXIT_OWN_FAILURE = 125, EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };
enum { MAX_FILTER_LENGTH = 512 };

struct request {
  uint32_t socket;
  uint32_t ignore_sizes;
  uint32_t argument_count;
  uint32_t text_length;
};

enum verdict { RUN, OBSERVE, REPLAYED, FAILED };
enum stream { KEEP, OWN_PIPE, STDOUT_PIPE };

struct reply {
  uint32_t verdict;
  uint32_t streams[2];
  uint32_t filter_length;
};

// These variables differ between machines and runs, and say only how many jobs may run at once.
static const char *const VOLATILE_VARIABLES[] = {
    "jobs=", "MAKEFLAGS=", "MFLAGS=", "GNUMAKEFLAGS=", "CARGO_MAKEFLAGS=", "CMAKE_BUILD_PARALLEL_LEVEL=",
    "MAKE_TERMOUT=", "MAKE_TERMERR=", NULL,
};

// Makes a system call. An error is returned as the negated errno.
static long system_call(long number, long a, long b, long c, long d) {
  register long r10 __asm__("r10") = d;
  register long r8 __asm__("r8") = 0;
  register long r9 __asm__("r9") = 0;
  __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
  return number;
}
#define CALL4(number, a, b, c, d, ...) system_call(number, (long)(a), (long)(b), (long)(c), (long)(d))
#define CALL(...) CALL4(__VA_ARGS__, 0, 0, 0, 0, 0)

static _Noreturn void quit(int status) {
  for (;;) CALL(SYS_EXIT_GROUP, status);
}

static size_t length_of(const char *text) {
  size_t length = 0;
  while (text[length]) length++;
  return length;
}

// Returns the rest of `text` if it starts with `prefix`, and NULL otherwise.
static const char *after(const char *text, const char *prefix) {
  while (*prefix) {
    if (*text++ != *prefix++) return NULL;
  }
  return text;
}

static bool equals(const char *text, const char *other) {
  const char *rest = after(text, other);
  return rest && !*rest;
}

static _Noreturn void fail(int status, const char *subject, const char *problem) {
  const char *parts[] = {"/drv/cached: ", subject, ": ", problem, "\n"};
  for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) CALL(SYS_WRITE, 2, parts[i], length_of(parts[i]));
  quit(status);
}

static const char *variable(char **environment, const char *name_and_equals) {
  for (; *environment; environment++) {
    const char *value = after(*environment, name_and_equals);
    if (value) return value;
  }
  return NULL;
}

// Closes the descriptors that `MAKEFLAGS` names as the jobserver's. make may have closed them and a script may have
// reused the numbers, so only a FIFO is closed.
static void close_jobserver(const char *flags) {
  for (; flags && *flags; flags++) {
    const char *next = after(flags, "--jobserver-auth=");
    while (next && *next >= '0' && *next <= '9') {
      unsigned fd = 0;
      while (*next >= '0' && *next <= '9') fd = fd * 10 + (unsigned)(*next++ - '0');
      static struct { uint64_t device, inode, links; uint32_t mode; char rest[116]; } status;
      if (fd > 2 && CALL(SYS_FSTAT, fd, &status) == 0 && (status.mode & S_IFMT) == S_IFIFO) CALL(SYS_CLOSE, fd);
      next = after(next, ",");
    }
  }
}

static void remove_volatile_variables(char **environment) {
  char **kept = environment;
  for (; *environment; environment++) {
    const char *const *name = VOLATILE_VARIABLES;
    while (*name && !after(*environment, *name)) name++;
    if (!*name) *kept++ = *environment;
  }
  *kept = NULL;
}

// Executes a file, through the shell if it is a script with no `#!`. Returns the negated errno.
static long execute_file(const char *path, char **command, char **environment) {
  long error = CALL(SYS_EXECVE, path, command, environment);
  if (error != -ENOEXEC) return error;
  // The slot before the command holds one of this program's own arguments, so it is free.
  command[-1] = "/bin/sh";
  command[0] = (char *)path;
  CALL(SYS_EXECVE, command[-1], command - 1, environment);
  return error;
}

// Searches `PATH` as `execvp` does. Returns the negated errno.
static long execute_from_path(char **command, char **environment) {
  static char path[PATH_MAX];
  const char *directory = variable(environment, "PATH=");
  if (!directory) directory = "/bin:/usr/bin";
  long error = -ENOENT;
  do {
    size_t length = 0;
    for (; *directory && *directory != ':'; directory++) {
      if (length < PATH_MAX) path[length++] = *directory;
    }
    if (length + length_of(command[0]) + 2 > PATH_MAX) continue;
    if (length > 0) path[length++] = '/';
    for (const char *name = command[0]; (path[length++] = *name); name++) {}
    long result = execute_file(path, command, environment);
    if (result == -EACCES) error = result;
    else if (result != -ENOENT && result != -ENOTDIR) return result;
  } while (*directory++);
  return error;
}

static _Noreturn void execute(char **command, char **environment) {
  const char *name = command[0];
  const char *slash = name;
  while (*slash && *slash != '/') slash++;
  long error = *slash || !*name ? execute_file(name, command, environment) : execute_from_path(command, environment);
  if (error == -ENOENT || error == -ENOTDIR) fail(EXIT_NOT_FOUND, name, "not found");
  fail(EXIT_CANNOT_RUN, name, error == -EACCES ? "permission denied" : "cannot be executed");
}

static void transfer(long call, long socket, const void *bytes, size_t length) {
  for (size_t done = 0; done < length;) {
    long count = CALL(call, socket, (const char *)bytes + done, length - done, MSG_NOSIGNAL);
    if (count <= 0) fail(EXIT_OWN_FAILURE, "drv", "the connection was lost");
    done += (size_t)count;
  }
}

// Returns a negative number if drv does not listen, which is how the cache is turned off.
static long connect_to_drv(void) {
  static const struct { uint16_t family; char path[14]; } address = {AF_UNIX, "/drv/commands"};
  long socket = CALL(SYS_SOCKET, AF_UNIX, SOCK_STREAM | CLOEXEC);
  if (socket < 0 || CALL(SYS_CONNECT, socket, &address, sizeof address) == 0) return socket;
  CALL(SYS_CLOSE, socket);
  return -1;
}

static void send_strings(long socket, char **strings) {
  static char buffer[1 << 14];
  size_t filled = 0;
  for (; *strings; strings++) {
    const char *next = *strings;
    do {
      if (filled == sizeof buffer) {
        transfer(SYS_SENDTO, socket, buffer, filled);
        filled = 0;
      }
      buffer[filled++] = *next;
    } while (*next++);
  }
  transfer(SYS_SENDTO, socket, buffer, filled);
}

static void send_request(long socket, bool ignore_sizes, char **command, char **environment) {
  struct request request = {(uint32_t)socket, ignore_sizes, 0, 0};
  while (command[request.argument_count]) request.argument_count++;
  for (char **text = command; *text; text++) request.text_length += (uint32_t)length_of(*text) + 1;
  for (char **text = environment; *text; text++) request.text_length += (uint32_t)length_of(*text) + 1;
  transfer(SYS_SENDTO, socket, &request, sizeof request);
  send_strings(socket, command);
  send_strings(socket, environment);
}

// Installs drv's filter, and sends drv the filter's listener and the pipes that stand in for the output streams.
// If the kernel refuses, this sends the errno alone and changes nothing.
static void submit_to_observation(long socket, const struct reply *reply, const uint64_t *filter) {
  static struct { size_t length; int level, type, fds[3]; } rights = {0, SOL_SOCKET, SCM_RIGHTS, {0}};
  static int pipes[2][2];
  size_t count = 1;
  long result = 0;
  for (int i = 0; i < 2 && result == 0; i++) {
    if (reply->streams[i] != OWN_PIPE) continue;
    result = CALL(SYS_PIPE2, pipes[i], CLOEXEC);
    rights.fds[count++] = pipes[i][0];
  }
  struct { uint16_t length; const uint64_t *instructions; } program = {(uint16_t)reply->filter_length, filter};
  // With the second flag (Linux 5.19), a signal cannot interrupt a call that drv has begun to look at.
  if (result == 0) result = CALL(SYS_SECCOMP, SET_MODE_FILTER, NEW_LISTENER | WAIT_KILLABLE_RECV, &program);
  if (result == -EINVAL) result = CALL(SYS_SECCOMP, SET_MODE_FILTER, NEW_LISTENER, &program);
  uint32_t error = result < 0 ? (uint32_t)-result : 0;
  if (error) {
    transfer(SYS_SENDTO, socket, &error, sizeof error);
    return;
  }
  rights.fds[0] = (int)result;
  rights.length = sizeof rights.length + (2 + count) * sizeof(int);
  struct { void *base; size_t length; } data = {&error, sizeof error};
  struct { void *name; size_t name_length; void *data; size_t data_count; void *control; size_t control_length; long flags; }
      message = {NULL, 0, &data, 1, &rights, rights.length, 0};
  // Nobody would answer the filter's notifications, so not even an error can be printed.
  if (CALL(SYS_SENDMSG, socket, &message, MSG_NOSIGNAL) < 0) quit(EXIT_OWN_FAILURE);
  CALL(SYS_CLOSE, result);
  for (int i = 0; i < 2; i++) {
    if (reply->streams[i] != KEEP) CALL(SYS_DUP2, pipes[reply->streams[i] == OWN_PIPE ? i : 0][1], i + 1);
  }
}

// Waits for the command, and passes on to it each signal that this process gets. All signals must be blocked.
static int wait_for(long child, const uint64_t *all_signals) {
  int status = 0;
  while (CALL(SYS_WAIT4, child, &status, WNOHANG) == 0) {
    long signal = CALL(SYS_SIGTIMEDWAIT, all_signals, NULL, NULL, sizeof *all_signals);
    if (signal > 0 && signal != SIGNAL_CHILD) CALL(SYS_KILL, child, signal);
  }
  return status;
}

static _Noreturn void observe(long socket, const struct reply *reply, char **command, char **environment) {
  static uint64_t filter[MAX_FILTER_LENGTH];
  if (reply->filter_length > MAX_FILTER_LENGTH) fail(EXIT_OWN_FAILURE, "drv", "the filter is too long");
  transfer(SYS_READ, socket, filter, reply->filter_length * sizeof *filter);

  static const uint64_t all_signals = UINT64_MAX;
  static const uint64_t default_action[4];
  static uint64_t inherited_action[4];
  static uint64_t inherited_mask;
  CALL(SYS_SIGPROCMASK, SIG_SETMASK, &all_signals, &inherited_mask, sizeof all_signals);
  // If SIGCHLD were ignored, the command's status would be lost.
  CALL(SYS_SIGACTION, SIGNAL_CHILD, default_action, inherited_action, sizeof all_signals);
  long child = CALL(SYS_FORK);
  if (child < 0) fail(EXIT_OWN_FAILURE, command[0], "cannot fork");
  if (child == 0) {
    CALL(SYS_PRCTL, PR_SET_PDEATHSIG, SIGNAL_KILL);
    CALL(SYS_SIGACTION, SIGNAL_CHILD, inherited_action, NULL, sizeof all_signals);
    submit_to_observation(socket, reply, filter);
    CALL(SYS_SIGPROCMASK, SIG_SETMASK, &inherited_mask, NULL, sizeof all_signals);
    execute(command, environment);
  }

  int status = wait_for(child, &all_signals);
  transfer(SYS_SENDTO, socket, &status, sizeof status);
  // The build must not touch the command's files until drv has saved them.
  char saved;
  transfer(SYS_READ, socket, &saved, 1);
  int signal = status & 0x7f;
  if (signal == 0) quit(status >> 8);
  CALL(SYS_SIGACTION, signal, default_action, NULL, sizeof all_signals);
  CALL(SYS_KILL, CALL(SYS_GETPID), signal);
  CALL(SYS_SIGPROCMASK, SIG_UNBLOCK, &all_signals, NULL, sizeof all_signals);
  quit(128 + signal);
}

// `stack` is what the kernel leaves for a new program: the count of arguments, the arguments, and the environment.
__attribute__((used)) static _Noreturn void start(long *stack) {
  char **arguments = (char **)(stack + 1);
  char **environment = arguments + stack[0] + 1;
  char **command = stack[0] > 0 ? arguments + 1 : arguments;
  bool ignore_sizes = *command && equals(*command, "--ignore-sizes");
  if (ignore_sizes) command++;
  if (!*command || **command == '-') fail(EXIT_OWN_FAILURE, "usage", "/drv/cached [--ignore-sizes] COMMAND [ARG...]");

  close_jobserver(variable(environment, "MAKEFLAGS="));
  remove_volatile_variables(environment);
  bool is_nested = CALL(SYS_PRCTL, PR_IS_OBSERVED) == 0;
  long socket = is_nested ? -1 : connect_to_drv();
  if (socket < 0) execute(command, environment);

  send_request(socket, ignore_sizes, command, environment);
  static struct reply reply;
  transfer(SYS_READ, socket, &reply, sizeof reply);
  switch (reply.verdict) {
    case RUN: execute(command, environment);
    case OBSERVE: observe(socket, &reply, command, environment);
    case REPLAYED: quit(0);
    default: fail(EXIT_OWN_FAILURE, command[0], "drv could not replay this command, and its warning says why");
  }
}

__asm__(".text\n.globl _start\n_start:\n  mov %rsp, %rdi\n  and $-16, %rsp\n  call start\n");
