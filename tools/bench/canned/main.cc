// A server that drops each request's tensor, and replies as Triton would to an identity model. It is C++ so that it is
// quicker than any client. It prints its addresses, and ends when its standard input does.
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "connection.h"

namespace {

const int events = epoll_create1(0);

void watch(int descriptor, uint32_t kinds) {
  epoll_event event{kinds, {}};
  event.data.fd = descriptor;
  epoll_ctl(events, EPOLL_CTL_ADD, descriptor, &event);
}

struct Listener {
  int socket = ::socket(AF_INET, SOCK_STREAM, 0);
  int port;

  Listener() {
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    socklen_t size = sizeof address;
    auto* general = reinterpret_cast<sockaddr*>(&address);
    if (bind(socket, general, size) || listen(socket, 1024) || getsockname(socket, general, &size)) std::abort();
    port = ntohs(address.sin_port);
    watch(socket, EPOLLIN);
  }
};

// Reads all that has arrived, answering as it goes.
bool serve(int socket, Connection& connection) {
  static char buffer[256 * 1024];
  for (;;) {
    ssize_t size = read(socket, buffer, sizeof buffer);
    if (size < 0 && errno == EAGAIN) return connection.flush();
    if (size <= 0 || !connection.receive({buffer, static_cast<size_t>(size)}) || !connection.flush()) return false;
  }
}

}  // namespace

int main() {
  std::signal(SIGPIPE, SIG_IGN);
  Listener http, grpc;
  watch(STDIN_FILENO, EPOLLIN);
  std::printf("{\"httpAddress\":\"127.0.0.1:%d\",\"grpcAddress\":\"127.0.0.1:%d\"}\n", http.port, grpc.port);
  std::fflush(stdout);

  std::map<int, std::unique_ptr<Connection>> connections;
  for (epoll_event event; ;) {
    if (epoll_wait(events, &event, 1, -1) < 1) continue;
    int descriptor = event.data.fd;
    if (descriptor == STDIN_FILENO) return 0;
    if (descriptor == http.socket || descriptor == grpc.socket) {
      int socket = accept4(descriptor, nullptr, nullptr, SOCK_NONBLOCK), on = 1;
      if (socket < 0) continue;
      setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
      connections[socket] = descriptor == http.socket ? httpConnection(socket) : grpcConnection(socket);
      watch(socket, EPOLLIN | EPOLLOUT | EPOLLET);
    } else if (!serve(descriptor, *connections.at(descriptor))) {
      connections.erase(descriptor);
    }
  }
}
