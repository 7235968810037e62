#include <fcntl.h>

#include <cstdlib>
#include <cstring>

#include "connection.h"

namespace {

// The clients' shared-memory regions, open for writing.
std::map<std::string, int> regions;

std::string between(const std::string& text, std::string_view before, char after) {
  size_t start = text.find(before);
  if (start == std::string::npos) return "";
  start += before.size();
  return text.substr(start, text.find(after, start) - start);
}

// The last value with this key. The outputs of a request come after its inputs.
std::string lastValue(const std::string& json, const std::string& key) {
  size_t at = json.rfind('"' + key + '"');
  if (at == std::string::npos) return "";
  size_t start = json.find_first_not_of(": \"", at + key.size() + 2);
  return json.substr(start, json.find_first_of("\",}", start) - start);
}

class HttpConnection : public Connection {
 public:
  using Connection::Connection;

  // No client sends a request before its last one is answered.
  bool receive(std::string_view bytes) override {
    if (!hasHead_) {
      size_t before = head_.size();
      head_ += bytes.substr(0, 4096);
      size_t end = head_.find("\r\n\r\n");
      if (end == std::string::npos) return bytes.size() <= 4096;
      head_.resize(end + 4);
      bytes.remove_prefix(head_.size() - before);
      const char* length = strcasestr(head_.c_str(), "\ncontent-length:");
      left_ = length ? std::strtoul(std::strchr(length, ':') + 1, nullptr, 10) : 0;
      hasHead_ = true;
      hasTensor_ = strcasestr(head_.c_str(), "\ninference-header-content-length:") && left_ > 4096;
    }
    if (bytes.size() > left_) return false;
    if (!hasTensor_) json_ += bytes;
    left_ -= bytes.size();
    if (left_ > 0) return true;
    answer();
    head_.clear();
    json_.clear();
    hasHead_ = false;
    return true;
  }

 private:
  void answer() {
    std::string model = between(head_, "/v2/models/", '/');
    if (head_.find("/register ") != std::string::npos)
      regions[between(head_, "/region/", '/')] = open(("/dev/shm/" + key()).c_str(), O_WRONLY);
    if (model.empty()) return reply("", {});

    size_t elements = elementsOf(model);
    std::string json = R"({"model_name":")" + model + R"(","model_version":"1","outputs":[{"name":"OUTPUT0",)" +
                       R"("datatype":"FP32","shape":[)" + std::to_string(elements) + "]";
    std::string region = lastValue(json_, "shared_memory_region");
    if (region.empty()) {
      json += R"(,"parameters":{"binary_data_size":)" + std::to_string(4 * elements) + "}}]}";
      return reply(json, cannedTensor(elements));
    }
    // Only the elements that clients check, so that the server's cost does not grow with the tensor.
    size_t offset = std::stoul(lastValue(json_, "shared_memory_offset"));
    for (size_t index : {size_t{0}, elements / 2, elements - 1}) {
      float value = valueAt(index);
      if (pwrite(regions.at(region), &value, sizeof value, offset + 4 * index) < 0) std::abort();
    }
    reply(json + "}]}", {});
  }

  // Python's JSON writes a slash as \/.
  std::string key() const {
    std::string key = lastValue(json_, "key");
    return key.substr(key.find_first_not_of("\\/"));
  }

  void reply(const std::string& json, std::string_view tensor) {
    std::string type = tensor.empty() ? "application/json"
                                      : "application/octet-stream\r\nInference-Header-Content-Length: " +
                                            std::to_string(json.size());
    std::string length = std::to_string(json.size() + tensor.size());
    send({"HTTP/1.1 200 OK\r\nContent-Type: " + type + "\r\nContent-Length: " + length + "\r\n\r\n" + json, {}});
    send({"", tensor});
  }

  std::string head_, json_;
  size_t left_ = 0;
  bool hasHead_ = false, hasTensor_ = false;
};

}  // namespace

std::unique_ptr<Connection> httpConnection(int socket) { return std::make_unique<HttpConnection>(socket); }
