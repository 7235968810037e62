#pragma once

#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

// The value at an index of every right reply, as in harness/load.ts.
inline float valueAt(size_t index) { return static_cast<float>(index % 1000 + 1); }

// Models are named for the number of elements that they return: canned_16.
inline size_t elementsOf(std::string_view model) { return std::stoul(std::string(model.substr(model.find('_') + 1))); }

// The bytes of the right reply, which live as long as the server.
inline std::string_view cannedTensor(size_t elements) {
  static std::map<size_t, std::vector<float>> tensors;
  auto& values = tensors[elements];
  while (values.size() < elements) values.push_back(valueAt(values.size()));
  return {reinterpret_cast<const char*>(values.data()), elements * sizeof(float)};
}

// Bytes to send: a text of their own, or else part of a canned tensor.
struct Piece {
  std::string text;
  std::string_view tensor;
  size_t sent = 0;

  std::string_view rest() const { return (text.empty() ? tensor : std::string_view(text)).substr(sent); }
};

// A client's socket, and what waits to be written to it. It is always read, however much waits.
class Connection {
 public:
  explicit Connection(int socket) : socket_(socket) {}
  Connection(const Connection&) = delete;
  virtual ~Connection() { close(socket_); }

  // Gives false if the connection is of no more use.
  virtual bool receive(std::string_view bytes) = 0;

  void send(Piece piece) {
    if (!piece.rest().empty()) output_.push_back(std::move(piece));
  }

  // Writes what the socket takes. Gives false if the client has gone.
  bool flush() {
    while (!output_.empty()) {
      std::vector<iovec> parts;
      for (auto piece = output_.begin(); piece != output_.end() && parts.size() < 256; ++piece)
        parts.push_back({const_cast<char*>(piece->rest().data()), piece->rest().size()});
      ssize_t written = writev(socket_, parts.data(), static_cast<int>(parts.size()));
      if (written < 0) return errno == EAGAIN;
      for (size_t left = written; left > 0;) {
        size_t taken = std::min(left, output_.front().rest().size());
        output_.front().sent += taken;
        left -= taken;
        if (output_.front().rest().empty()) output_.pop_front();
      }
    }
    return true;
  }

 private:
  int socket_;
  std::deque<Piece> output_;
};

std::unique_ptr<Connection> httpConnection(int socket);
std::unique_ptr<Connection> grpcConnection(int socket);
