// Feeds the backend's frame reader with mutations of real frames. Usage: fuzz-frames <file of frames> <runs> <seed>
// It is built with AddressSanitizer, and prints how many frames were read and how many refused.
#include <cstring>
#include <fstream>
#include <iostream>
#include <random>
#include <sstream>

#include "channel/frame_reader.h"

namespace {

using namespace xinfer;

std::mt19937_64 generator;
size_t below(size_t limit) { return generator() % limit; }

void require(bool condition, const char* what) {
  if (condition) return;
  std::cerr << what << "\n";
  std::abort();
}

void mutate(std::string& frame, const std::vector<std::string>& seeds) {
  constexpr uint64_t edges[] = {0, 1, 2, 4, 13, 255, 65536, INT32_MAX, 1u << 31, UINT32_MAX, 1ull << 32, 1ull << 62,
                                INT64_MAX, 1ull << 63, UINT64_MAX};
  const size_t at = below(frame.size() + 1);
  const std::string& other = seeds[below(seeds.size())];
  const size_t width = size_t{1} << below(4);
  switch (below(6)) {
    case 0: frame.resize(at); break;
    case 1: frame.erase(at, width); break;
    case 2: frame.insert(at, other, below(other.size()), below(40)); break;
    case 3: frame.replace(at, 1, 1, static_cast<char>(generator())); break;
    default: frame.replace(at, width, reinterpret_cast<const char*>(&edges[below(std::size(edges))]), width);
  }
}

/** Reads a tensor as Triton would: by its shape, without a look at its size. */
void read_by_shape(const Tensor& tensor) {
  constexpr size_t widths[] = {0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 0, 2};
  uint64_t elements = 1;
  for (const int64_t size : tensor.shape) {
    require(size >= 0, "a negative size was accepted");
    elements *= size;
  }
  const std::vector<char> data(tensor.data.begin(), tensor.data.end());
  size_t size = elements * widths[tensor.datatype];
  for (uint32_t length; tensor.datatype == 13 && elements-- > 0; size += sizeof length + length) {
    std::memcpy(&length, data.data() + size, sizeof length);
  }
  require(size == data.size(), "a tensor of the wrong size was accepted");
}

bool is_accepted(const std::string& frame, std::string_view pool) {
  // A buffer of its own, so that the sanitizer sees a read one byte past the end.
  const std::vector<char> exact(frame.begin(), frame.end());
  try {
    const Message read = read_frame({exact.data(), exact.size()}, pool);
    if (const auto* response = std::get_if<message::Response>(&read.body)) {
      for (const Tensor& tensor : response->outputs) read_by_shape(tensor);
      for (const Tensor& tensor : response->states) read_by_shape(tensor);
    } else if (const auto* infer = std::get_if<message::Infer>(&read.body)) {
      for (const Tensor& tensor : infer->inputs) read_by_shape(tensor);
    }
    return true;
  } catch (const Failure&) {
    return false;
  }
}

/** Cuts a stream that arrives in pieces of at most `piece` bytes. */
std::vector<std::string> split(std::string_view stream, size_t piece) {
  std::vector<std::string> frames;
  for (FrameSplitter splitter; !stream.empty();) {
    const auto [room, size] = splitter.room();
    const size_t count = stream.copy(room, std::min(size, 1 + below(piece)));
    stream.remove_prefix(count);
    splitter.added(count);
    while (const auto frame = splitter.next()) frames.emplace_back(*frame);
  }
  return frames;
}

}  // namespace

int main(int, char** arguments) {
  std::stringstream file;
  file << std::ifstream(arguments[1]).rdbuf();
  generator.seed(std::stoull(arguments[3]));
  const std::vector<std::string> seeds = split(file.str(), 1 << 20);
  const std::vector<char> pool_memory(4 * slot_unit);
  const std::string_view pool(pool_memory.data(), pool_memory.size());
  for (const std::string& seed : seeds) require(is_accepted(seed, pool), "a real frame was refused");

  // Long enough to wrap around the splitter's buffer, with a frame that is larger than it.
  std::string stream = std::string("\0\0\x10\0", 4) + std::string(1 << 20, 'x');
  while (stream.size() < 2 << 20) stream.insert(below(2) * stream.size(), file.str());
  const std::vector<std::string> whole = split(stream, stream.size());
  for (const size_t piece : {7, 1000, 300'000}) require(split(stream, piece) == whole, "pieces changed the frames");

  size_t accepted = 0, refused = 0;
  for (size_t run = std::stoull(arguments[2]); run > 0; run--) {
    std::string frame = seeds[below(seeds.size())];
    for (size_t changes = 1 + below(3); changes > 0; changes--) mutate(frame, seeds);
    (is_accepted(frame, pool) ? accepted : refused)++;
    if (run % 100 == 0) attempt([&] { split(frame, 50); });
  }
  std::cout << "{\"seeds\":" << seeds.size() << ",\"accepted\":" << accepted << ",\"refused\":" << refused << "}\n";
}
