#include "runtime/shared_library.hpp"

#include <dlfcn.h>

#if defined(__GLIBC__)
#include <link.h>
#endif

#include "core/text.hpp"

namespace tilemul {
namespace {

void* open_handle(const std::string& name, [[maybe_unused]] SharedLibrary::Binding binding) {
  int flags = RTLD_NOW | RTLD_LOCAL;
#if defined(RTLD_DEEPBIND) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
  if (binding == SharedLibrary::Binding::isolated) flags |= RTLD_DEEPBIND;
#endif
  return dlopen(name.c_str(), flags);
}

std::string loaded_path([[maybe_unused]] void* handle, const std::string& name) {
#if defined(__GLIBC__)
  link_map* map = nullptr;
  if (dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0) return map->l_name;
#endif
  return name;
}

}  // namespace

std::optional<SharedLibrary> SharedLibrary::open(const std::vector<std::string>& candidates,
                                                 std::string& why_not, Binding binding) {
  why_not = candidates.empty() ? "not found" : candidates.front() + " was not found";
  for (const std::string& name : candidates) {
    if (void* handle = open_handle(name, binding)) {
      why_not.clear();
      return SharedLibrary(handle, loaded_path(handle, name));
    }
    // A file that exists but does not load is the more useful thing to report.
    const std::string error = dlerror();  // It is per thread.
    if (!error.starts_with(name + ": cannot open") && !error.starts_with("dlopen("))
      why_not = error;
  }
  return std::nullopt;
}

void* SharedLibrary::symbol(const char* name) const { return dlsym(handle_, name); }

SharedLibrary::EntryPoint SharedLibrary::require(const std::string& name) const {
  void* address = symbol(name.c_str());
  if (address == nullptr) {
    fail(ErrorCode::device_unavailable, path_, " lacks ", name, "; install a newer version");
  }
  return {address};
}

}  // namespace tilemul
