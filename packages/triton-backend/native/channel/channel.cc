#include "channel.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

namespace xinfer {

Channel::Channel(bool with_pool)
    : pool_(with_pool ? std::make_shared<Pool>() : nullptr),
      alarm_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "an event descriptor") {
  int ends[2] = {-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
  socket_ = Descriptor(ends[0], "a socket");
  other_end_ = Descriptor(ends[1], "a socket");
}

void Channel::send(FrameWriter&& frame) { send_bytes(std::move(frame).finish()); }

void Channel::send(FrameWriter&& first, FrameWriter&& second) {
  send_bytes(std::move(first).finish() + std::move(second).finish());
}

void Channel::free_slots(const Tensors& tensors) {
  for (const Tensor& tensor : tensors) {
    if (!tensor.slot) continue;
    const std::lock_guard lock(mutex_);
    held_ += FrameWriter(Type::free, *tensor.slot).finish();
  }
}

void Channel::send_bytes(std::string bytes) {
  const std::lock_guard lock(mutex_);
  bytes.insert(0, std::exchange(held_, {}));
  if (socket_.get() < 0 || bytes.empty()) return;
  unsent_.push_back(std::move(bytes));
  if (unsent_.size() > 1) return;
  flush();
  if (!unsent_.empty()) wake();
}

void Channel::flush() {
  while (!unsent_.empty()) {
    const std::string_view bytes = std::string_view(unsent_.front()).substr(sent_of_first_);
    const ssize_t count = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0 && errno != EPIPE) return;
    // A process that has shut its end is noticed by the reader, or counts as stuck.
    if (count >= 0 && static_cast<size_t>(count) < bytes.size()) {
      sent_of_first_ += count;
    } else {
      unsent_.pop_front();
      sent_of_first_ = 0;
    }
  }
}

void Channel::wake() { eventfd_write(alarm_.get(), 1); }

bool Channel::is_closed() {
  const std::lock_guard lock(mutex_);
  return socket_.get() < 0;
}

Channel::Ready Channel::wait(int other, int timeout_ms) {
  std::unique_lock lock(mutex_);
  const short wanted = unsent_.empty() ? POLLIN : POLLIN | POLLOUT;
  lock.unlock();
  pollfd watched[] = {{socket_.get(), wanted, 0}, {other, POLLIN, 0}, {alarm_.get(), POLLIN, 0}};
  poll(watched, std::size(watched), timeout_ms);
  if (eventfd_t count; watched[2].revents) eventfd_read(alarm_.get(), &count);
  if (watched[0].revents & POLLOUT) {
    lock.lock();
    flush();
  }
  return {(watched[0].revents & ~POLLOUT) != 0, watched[1].revents != 0};
}

bool Channel::receive(const std::function<void(const Message&)>& handle) {
  const auto [room, size] = splitter_.room();
  const ssize_t count = recv(socket_.get(), room, size, MSG_DONTWAIT);
  if (count <= 0) return count < 0 && (errno == EAGAIN || errno == EINTR);
  splitter_.added(count);
  while (const auto frame = splitter_.next()) handle(read_frame(*frame, pool_ ? pool_->memory() : std::string_view()));
  return true;
}

void Channel::close() {
  const std::lock_guard lock(mutex_);
  // A fork elsewhere in Triton may hold a copy of the descriptor, which closing alone would leave open.
  shutdown(socket_.get(), SHUT_RDWR);
  socket_ = Descriptor();
  unsent_.clear();
}

}  // namespace xinfer
