#include <arpa/inet.h>
#include <nghttp2/nghttp2.h>

#include <algorithm>
#include <cstring>

#include "connection.h"

namespace {

constexpr size_t kPrefixBytes = 5;
// Everything but the tensor fits in this much of a request.
constexpr size_t kHeadBytes = 1024;
// What gRPC's C++ library, which Triton uses, grows to on a fast link.
constexpr uint32_t kWindowBytes = 64 << 20, kFrameBytes = 4 << 20;

std::string varint(size_t value) {
  std::string bytes;
  for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}

std::string fieldHead(int number, size_t size) { return varint(number << 3 | 2) + varint(size); }
std::string field(int number, const std::string& value) { return fieldHead(number, value.size()) + value; }

// A short text field. Every field of a request is length-delimited, and the tensor is the last.
std::string textField(std::string_view message, int wanted) {
  while (message.size() >= 2) {
    int number = message[0] >> 3;
    size_t size = 0, at = 1;
    do size |= static_cast<size_t>(message[at] & 127) << (7 * (at - 1));
    while (message[at++] & 128 && at < message.size());
    if (number == wanted) return std::string(message.substr(at, size));
    message.remove_prefix(std::min(message.size(), at + size));
  }
  return "";
}

nghttp2_nv header(std::string_view name, std::string_view value) {
  auto bytes = [](std::string_view text) { return reinterpret_cast<uint8_t*>(const_cast<char*>(text.data())); };
  return {bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE};
}

// One call, and the replies that it has yet to send.
struct Call {
  std::string path, head;
  size_t seen = 0, waiting = 0;
  bool hasResponded = false, hasEnded = false;
  std::deque<Piece> replies;

  void receive(std::string_view bytes) {
    while (!bytes.empty()) {
      size_t taken = std::min(bytes.size(), wanted() - seen);
      head += bytes.substr(0, std::min(taken, kHeadBytes - head.size()));
      bytes.remove_prefix(taken);
      seen += taken;
      if (seen < wanted()) continue;
      answer(std::string_view(head).substr(kPrefixBytes));
      head.clear();
      seen = 0;
    }
  }

  size_t wanted() const {
    uint32_t size = 0;
    if (seen >= kPrefixBytes) std::memcpy(&size, head.data() + 1, sizeof size);
    return kPrefixBytes + ntohl(size);
  }

  void answer(std::string_view request) {
    std::string message;
    std::string_view tensor;
    if (path.find("Infer", path.rfind('/')) != std::string::npos) {
      bool isStream = path.find("ModelStreamInfer") != std::string::npos;
      std::string model = textField(request, 1), id = textField(request, 3);
      tensor = cannedTensor(elementsOf(model));
      message = field(1, model) + field(2, "1") + (id.empty() ? "" : field(3, id));
      if (isStream) message += field(4, field(1, "triton_final_response") + field(2, "\x08\x01"));
      message += field(5, field(1, "OUTPUT0") + field(2, "FP32") + field(3, varint(tensor.size() / 4)));
      message += fieldHead(6, tensor.size());
      if (isStream) message = fieldHead(2, message.size() + tensor.size()) + message;
    }
    uint32_t size = htonl(static_cast<uint32_t>(message.size() + tensor.size()));
    replies.push_back({'\0' + std::string(reinterpret_cast<char*>(&size), sizeof size) + message, {}});
    if (!tensor.empty()) replies.push_back({"", tensor});
    waiting += kPrefixBytes + message.size() + tensor.size();
  }
};

class GrpcConnection : public Connection {
 public:
  explicit GrpcConnection(int socket) : Connection(socket) {
    nghttp2_session_callbacks* callbacks;
    nghttp2_session_callbacks_new(&callbacks);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, onHeader);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, onData);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, onFrame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, onClose);
    nghttp2_session_callbacks_set_data_source_read_length_callback(callbacks, frameLength);
    nghttp2_session_callbacks_set_send_data_callback(callbacks, sendData);
    nghttp2_session_server_new(&session_, callbacks, this);
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_settings_entry settings[] = {{NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, kWindowBytes},
                                         {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, kFrameBytes}};
    nghttp2_submit_settings(session_, NGHTTP2_FLAG_NONE, settings, 2);
    nghttp2_session_set_local_window_size(session_, NGHTTP2_FLAG_NONE, 0, kWindowBytes);
  }
  ~GrpcConnection() override { nghttp2_session_del(session_); }

  bool receive(std::string_view bytes) override {
    if (nghttp2_session_mem_recv(session_, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()) < 0) return false;
    const uint8_t* frames;
    for (ssize_t size; (size = nghttp2_session_mem_send(session_, &frames)) != 0;) {
      if (size < 0) return false;
      send({std::string(text(frames, size)), {}});
    }
    return true;
  }

 private:
  static std::string_view text(const uint8_t* bytes, size_t size) { return {reinterpret_cast<const char*>(bytes), size}; }
  static GrpcConnection& self(void* user) { return *static_cast<GrpcConnection*>(user); }

  static int onHeader(nghttp2_session*, const nghttp2_frame* frame, const uint8_t* name, size_t nameSize,
                      const uint8_t* value, size_t valueSize, uint8_t, void* user) {
    if (text(name, nameSize) == ":path") self(user).calls_[frame->hd.stream_id].path = text(value, valueSize);
    return 0;
  }

  static int onData(nghttp2_session*, uint8_t, int32_t id, const uint8_t* bytes, size_t size, void* user) {
    self(user).calls_[id].receive(text(bytes, size));
    return 0;
  }

  static int onFrame(nghttp2_session* session, const nghttp2_frame* frame, void* user) {
    if (frame->hd.type != NGHTTP2_DATA) return 0;
    Call& call = self(user).calls_[frame->hd.stream_id];
    call.hasEnded = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    if (call.hasResponded) {
      nghttp2_session_resume_data(session, frame->hd.stream_id);
    } else if (call.waiting > 0 || call.hasEnded) {
      call.hasResponded = true;
      nghttp2_nv headers[] = {header(":status", "200"), header("content-type", "application/grpc")};
      nghttp2_data_provider provider{{}, nextData};
      nghttp2_submit_response(session, frame->hd.stream_id, headers, 2, &provider);
    }
    return 0;
  }

  static int onClose(nghttp2_session*, int32_t id, uint32_t, void* user) {
    self(user).calls_.erase(id);
    return 0;
  }

  // Frames as large as the client allows.
  static ssize_t frameLength(nghttp2_session*, uint8_t, int32_t, int32_t connectionWindow, int32_t callWindow,
                             uint32_t largest, void*) {
    return std::min<ssize_t>({connectionWindow, callWindow, static_cast<ssize_t>(largest)});
  }

  static ssize_t nextData(nghttp2_session* session, int32_t id, uint8_t*, size_t room, uint32_t* flags,
                          nghttp2_data_source*, void* user) {
    Call& call = self(user).calls_[id];
    if (call.waiting == 0 && !call.hasEnded) return NGHTTP2_ERR_DEFERRED;
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
    if (call.hasEnded && call.waiting <= room) {
      *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
      nghttp2_nv status = header("grpc-status", "0");
      nghttp2_submit_trailer(session, id, &status, 1);
    }
    return static_cast<ssize_t>(std::min(room, call.waiting));
  }

  static int sendData(nghttp2_session*, nghttp2_frame* frame, const uint8_t* head, size_t size, nghttp2_data_source*,
                      void* user) {
    Call& call = self(user).calls_[frame->hd.stream_id];
    self(user).send({std::string(text(head, 9)), {}});
    for (call.waiting -= size; size > 0;) {
      Piece& reply = call.replies.front();
      std::string_view part = reply.rest().substr(0, size);
      self(user).send(reply.text.empty() ? Piece{"", part} : Piece{std::string(part), {}});
      size -= part.size();
      reply.sent += part.size();
      if (reply.rest().empty()) call.replies.pop_front();
    }
    return 0;
  }

  nghttp2_session* session_;
  std::map<int32_t, Call> calls_;
};

}  // namespace

std::unique_ptr<Connection> grpcConnection(int socket) { return std::make_unique<GrpcConnection>(socket); }
