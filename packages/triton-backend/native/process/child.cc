#include "child.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

#include <cstring>
#include <thread>

namespace xinfer {
namespace {

void open_pipe(Descriptor& reader, Descriptor& writer) {
  int ends[2] = {-1, -1};
  if (pipe2(ends, O_CLOEXEC) != 0) throw system_failure("cannot create a pipe");
  reader = Descriptor(ends[0], "a pipe");
  writer = Descriptor(ends[1], "a pipe");
}

/** Starts a program in a session of its own, with `given` as its descriptors from 2 on. Returns an error number. */
int spawn(pid_t& id, std::vector<std::string>& command, const std::vector<int>& given) {
  std::vector<char*> arguments;
  for (std::string& argument : command) arguments.push_back(argument.data());
  arguments.push_back(nullptr);
  // Copies with high numbers, so that putting one in place cannot overwrite the next.
  std::vector<Descriptor> copies;
  for (const int descriptor : given) copies.emplace_back(fcntl(descriptor, F_DUPFD_CLOEXEC, 10), "a descriptor");

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  int next = STDERR_FILENO;
  for (const Descriptor& copy : copies) posix_spawn_file_actions_adddup2(&actions, copy.get(), next++);
  // Triton's own sockets would be inherited, and would keep its clients' connections open.
  posix_spawn_file_actions_addclosefrom_np(&actions, next);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
  const int error = posix_spawnp(&id, arguments[0], &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

}  // namespace

Child::Child(std::vector<std::string> command, const Descriptor& socket, int pool) {
  Descriptor error_input;
  open_pipe(error_output_, error_input);
  open_pipe(lifeline_[0], lifeline_[1]);
  fcntl(error_output_.get(), F_SETFL, O_NONBLOCK);
  std::vector<int> given{error_input.get(), socket.get()};
  if (pool >= 0) given.push_back(pool);
  command.push_back(std::to_string(getpid()));
  command.push_back(pool >= 0 ? "pool" : "socket");
  if (const int error = spawn(id_, command, given)) throw system_failure("cannot run " + quote(command[0]), error);
  tie_to_triton();
}

// When one end of a pipe closes, Linux signals the owner of the other. Only Triton holds these two ends, so however it
// dies, the child's whole process group gets SIGKILL.
void Child::tie_to_triton() {
  for (const Descriptor& end : lifeline_) {
    fcntl(end.get(), F_SETOWN, -id_);
    fcntl(end.get(), F_SETSIG, SIGKILL);
    fcntl(end.get(), F_SETFL, O_ASYNC);
  }
}

Child::~Child() {
  // It has not been reaped yet, so the number cannot have passed to another process.
  kill(-id_, SIGKILL);
  while (waitpid(id_, nullptr, 0) < 0 && errno == EINTR) continue;
}

bool Child::relay_error_output() {
  char bytes[64 << 10];
  const ssize_t count = read(error_output_.get(), bytes, sizeof bytes);
  if (count == 0) error_output_ = Descriptor();
  if (count <= 0) return false;
  for (ssize_t done = 0, written; done < count; done += written) {
    if ((written = write(STDERR_FILENO, bytes + done, count - done)) <= 0) break;
  }
  constexpr size_t kept = 1000;
  last_words_.append(bytes, count);
  out_of_memory_ |= last_words_.find("JavaScript heap out of memory") != std::string::npos;
  if (last_words_.size() > kept) last_words_.erase(0, last_words_.size() - kept);
  return true;
}

std::optional<std::string> Child::ending(Duration patience) {
  siginfo_t status{};
  for (const Time limit = Clock::now() + patience;; std::this_thread::sleep_for(1ms)) {
    // It fails if the program that hosts Triton reaps children itself.
    if (waitid(P_PID, id_, &status, WEXITED | WNOHANG | WNOWAIT) != 0) return "ended";
    if (status.si_pid == 0 && Clock::now() >= limit) return std::nullopt;
    relay_error_output();
    if (status.si_pid != 0) break;
  }
  if (out_of_memory_) return "ran out of memory (JavaScript heap)";
  if (status.si_code == CLD_EXITED) return "exited with code " + std::to_string(status.si_status);
  const char* signal = sigabbrev_np(status.si_status);
  return "was killed by SIG" + (signal ? signal : std::to_string(status.si_status));
}

}  // namespace xinfer
