#include "buffers.h"

#include <dlfcn.h>

#include <cstring>
#include <map>
#include <mutex>

namespace xinfer::triton {
namespace {

/** The CUDA driver, opened when the first GPU buffer appears, so that the backend builds and loads without CUDA. */
class Driver {
 public:
  Driver() : library_(dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL)) {
    if (!library_) throw Failure(Code::internal, std::string("a tensor is in GPU memory, but ") + dlerror());
    call("cuInit", 0u);
  }

  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name));
    if (!function) throw Failure(Code::internal, std::string("libcuda.so.1 is too old: it lacks ") + name);
    const int result = function(arguments...);
    if (result == 0) return;
    throw Failure(Code::internal, std::string("cannot copy a tensor in GPU memory: ") + name +
                                      " failed with CUDA error " + std::to_string(result));
  }

  /** A device's primary context, which is the one that Triton allocates in. It is kept for good. */
  void* context(int ordinal) {
    const std::lock_guard lock(mutex_);
    void*& context = contexts_[ordinal];
    if (context) return context;
    int device;
    call("cuDeviceGet", &device, ordinal);
    call("cuDevicePrimaryCtxRetain", &context, device);
    return context;
  }

 private:
  void* const library_;
  std::mutex mutex_;
  std::map<int, void*> contexts_;
};

/** Makes a device current on this thread, and then restores whatever was. */
class OnDevice {
 public:
  explicit OnDevice(int64_t ordinal) { driver().call("cuCtxPushCurrent_v2", driver().context(ordinal)); }
  OnDevice(const OnDevice&) = delete;
  ~OnDevice() {
    void* popped;
    attempt([&] { driver().call("cuCtxPopCurrent_v2", &popped); });
  }

  static Driver& driver() {
    static Driver opened;
    return opened;
  }
};

}  // namespace

void read_buffer(void* target, const void* buffer, size_t size, Location location) {
  if (size == 0) return;
  if (location.memory != Memory::gpu) return void(std::memcpy(target, buffer, size));
  const OnDevice device(location.device);
  device.driver().call("cuMemcpyDtoH_v2", target, reinterpret_cast<uint64_t>(buffer), size);
}

void write_buffer(void* buffer, const void* source, size_t size, Location location) {
  if (size == 0) return;
  if (!buffer) throw Failure(Code::internal, "Triton has no memory for " + std::to_string(size) + " bytes of output");
  if (location.memory != Memory::gpu) return void(std::memcpy(buffer, source, size));
  const OnDevice device(location.device);
  device.driver().call("cuMemcpyHtoD_v2", reinterpret_cast<uint64_t>(buffer), source, size);
  // A copy from pageable memory may return before the bytes are on the device.
  device.driver().call("cuCtxSynchronize");
}

}  // namespace xinfer::triton
