// A mapped shared-memory object and the ArrayBuffers over it.
//
// Detaching a buffer does not stop a socket or file operation that already holds its address. So closing only puts
// blank pages in the object's place, and the addresses are given up once every buffer object has been collected: a
// pending operation keeps its buffer object alive, detached or not.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "exports.h"
#include "shm-object.h"
#include "truncation-guard.h"

#define KEY_CAPACITY 258

typedef struct {
  char* start;
  size_t size;
  /** -1 once closed. */
  int descriptor;
  /** NULL when the object cannot shrink. */
  guard* guard;
  /** The key to remove on closing; empty unless we created the object. */
  char owned_key[KEY_CAPACITY];
  /** The handle, each buffer object and each buffer's contents. Used on the owning thread only. */
  size_t references;
  bool awaits_thread_end;
} mapping;

static const napi_type_tag MAPPING_TAG = {0x78696e6665722d73, 0x686d2d6d61700001};

static void close_object(mapping* self) {
  if (self->descriptor < 0) return;
  if (self->owned_key[0]) object_unlink(self->owned_key, self->descriptor);
  close(self->descriptor);
  self->descriptor = -1;
}

static void close_and_blank(mapping* self) {
  if (self->descriptor < 0) return;
  // Should this fail, the object stays mapped until the last reference goes, which is as safe.
  blank_pages(self->start, self->size);
  close_object(self);
}

/** A thread that is stopped while it makes a view never drops that view's reference. */
static void on_thread_end(void* data) {
  mapping* self = data;
  self->awaits_thread_end = false;
  close_and_blank(self);
}

static void drop_reference(napi_env env, void* data, void* hint) {
  mapping* self = hint ? hint : data;
  if (--self->references > 0) return;
  if (self->awaits_thread_end) napi_remove_env_cleanup_hook(env, on_thread_end, self);
  close_object(self);
  if (self->guard) guard_stop(self->guard);
  if (self->start) munmap(self->start, self->size);
  free(self);
}

/** Maps the whole object. Returns the call that failed, with errno set, or NULL. */
static const char* map_whole(mapping* self) {
  struct stat status;
  if (fstat(self->descriptor, &status) != 0) return "fstat";
  self->size = (size_t)status.st_size;
  void* start = mmap(NULL, self->size, PROT_READ | PROT_WRITE, MAP_SHARED, self->descriptor, 0);
  if (start == MAP_FAILED) return "mmap";
  self->start = start;
  if (object_can_shrink(self->descriptor) && !(self->guard = guard_start(start, self->size))) return "calloc";
  return NULL;
}

static napi_value make_handle(napi_env env, opened_object object, const char* owned_key) {
  if (object.descriptor < 0) return throw_errno(env, object.syscall, object.error);
  mapping initial = {.descriptor = object.descriptor, .references = 1};
  strcpy(initial.owned_key, owned_key);
  mapping* self = malloc(sizeof *self);
  if (!self) {
    close_object(&initial);
    return throw_errno(env, "malloc", ENOMEM);
  }
  *self = initial;
  const char* failed_call = map_whole(self);
  if (failed_call) {
    int error = errno;
    drop_reference(env, self, NULL);
    return throw_errno(env, failed_call, error);
  }
  self->awaits_thread_end = napi_add_env_cleanup_hook(env, on_thread_end, self) == napi_ok;
  napi_value handle = wrap_handle(env, &MAPPING_TAG, self, drop_reference);
  if (!handle) return NULL;
  TRY(env, set_number(env, handle, "descriptor", self->descriptor));
  TRY(env, set_number(env, handle, "byteSize", (double)self->size));
  return handle;
}

/** Reads `count` arguments, of which the first is a mapping that is still open. */
static mapping* read_mapping(napi_env env, napi_callback_info info, size_t count, napi_value* arguments) {
  if (!read_arguments(env, info, count, arguments)) return NULL;
  mapping* self = unwrap_handle(env, &MAPPING_TAG, arguments[0]);
  if (!self || self->descriptor >= 0) return self;
  throw_errno(env, "mapping", EBADF);
  return NULL;
}

/** Reads the arguments (mapping, offset, size). */
static mapping* read_mapped_range(napi_env env, napi_callback_info info, size_t* offset, size_t* size) {
  napi_value arguments[3];
  mapping* self = read_mapping(env, info, 3, arguments);
  bool valid = self && read_size(env, arguments[1], offset) && read_size(env, arguments[2], size) &&
               check_range(env, *offset, *size, self->size);
  return valid ? self : NULL;
}

static napi_value create_named(napi_env env, napi_callback_info info) {
  napi_value arguments[3];
  char key[KEY_CAPACITY];
  size_t size;
  int mode;
  if (!read_arguments(env, info, 3, arguments) || !read_text(env, arguments[0], key, sizeof key) ||
      !read_size(env, arguments[1], &size) || !read_int(env, arguments[2], &mode)) {
    return NULL;
  }
  return make_handle(env, object_create(key, size, mode), key);
}

static napi_value open_named(napi_env env, napi_callback_info info) {
  napi_value argument;
  char key[KEY_CAPACITY];
  if (!read_arguments(env, info, 1, &argument) || !read_text(env, argument, key, sizeof key)) return NULL;
  return make_handle(env, object_open(key), "");
}

static napi_value create_sealed(napi_env env, napi_callback_info info) {
  napi_value argument;
  size_t size;
  if (!read_arguments(env, info, 1, &argument) || !read_size(env, argument, &size)) return NULL;
  return make_handle(env, object_create_sealed(size), "");
}

static napi_value open_descriptor(napi_env env, napi_callback_info info) {
  napi_value argument;
  int descriptor;
  if (!read_arguments(env, info, 1, &argument) || !read_int(env, argument, &descriptor)) return NULL;
  return make_handle(env, object_adopt(descriptor), "");
}

static napi_value unlink_if_abandoned(napi_env env, napi_callback_info info) {
  napi_value argument;
  char key[KEY_CAPACITY];
  if (!read_arguments(env, info, 1, &argument) || !read_text(env, argument, key, sizeof key)) return NULL;
  return make_boolean(env, object_unlink_if_abandoned(key));
}

static napi_value view(napi_env env, napi_callback_info info) {
  size_t offset, size;
  mapping* self = read_mapped_range(env, info, &offset, &size);
  if (!self) return NULL;
  // Two references, because the contents can outlive the object (a transfer) and the object its contents (a detach).
  napi_value buffer;
  self->references++;
  TRY(env, napi_create_external_arraybuffer(env, self->start + offset, size, drop_reference, self, &buffer));
  self->references++;
  TRY(env, napi_add_finalizer(env, buffer, self, drop_reference, NULL, NULL));
  return buffer;
}

static napi_value detach(napi_env env, napi_callback_info info) {
  napi_value buffer;
  if (!read_arguments(env, info, 1, &buffer)) return NULL;
  TRY(env, napi_detach_arraybuffer(env, buffer));
  return NULL;
}

static napi_value copy(napi_env env, napi_callback_info info, bool inward) {
  napi_value arguments[3];
  size_t offset, size;
  void* bytes;
  mapping* self = read_mapping(env, info, 3, arguments);
  if (!self || !read_size(env, arguments[1], &offset) || !read_bytes(env, arguments[2], &bytes, &size) ||
      !check_range(env, offset, size, self->size) || size == 0) {
    return NULL;
  }
  char* mapped = self->start + offset;
  memmove(inward ? mapped : bytes, inward ? bytes : mapped, size);
  return NULL;
}

static napi_value copy_in(napi_env env, napi_callback_info info) { return copy(env, info, true); }
static napi_value copy_out(napi_env env, napi_callback_info info) { return copy(env, info, false); }

static napi_value discard(napi_env env, napi_callback_info info) {
  size_t offset, size, page = (size_t)sysconf(_SC_PAGESIZE);
  mapping* self = read_mapped_range(env, info, &offset, &size);
  if (!self) return NULL;
  size_t first = (offset + page - 1) / page * page, end = (offset + size) / page * page;
  if (end > first) object_discard(self->start + first, end - first);
  return NULL;
}

static napi_value is_intact(napi_env env, napi_callback_info info) {
  napi_value argument;
  mapping* self = read_mapping(env, info, 1, &argument);
  if (!self) return NULL;
  if (!self->guard) return make_boolean(env, true);
  struct stat status;
  bool whole = fstat(self->descriptor, &status) == 0 && (size_t)status.st_size >= self->size;
  return make_boolean(env, whole && !guard_has_tripped(self->guard));
}

static napi_value close_mapping(napi_env env, napi_callback_info info) {
  napi_value argument;
  mapping* self = read_mapping(env, info, 1, &argument);
  if (self) close_and_blank(self);
  return NULL;
}

napi_status export_mappings(napi_env env, napi_value exports) {
  const napi_property_descriptor functions[] = {
      EXPORT("createNamed", create_named),
      EXPORT("openNamed", open_named),
      EXPORT("createSealed", create_sealed),
      EXPORT("openDescriptor", open_descriptor),
      EXPORT("unlinkIfAbandoned", unlink_if_abandoned),
      EXPORT("view", view),
      EXPORT("detach", detach),
      EXPORT("copyIn", copy_in),
      EXPORT("copyOut", copy_out),
      EXPORT("discard", discard),
      EXPORT("isIntact", is_intact),
      EXPORT("close", close_mapping),
  };
  return napi_define_properties(env, exports, sizeof functions / sizeof *functions, functions);
}
