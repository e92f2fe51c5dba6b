// What NIXL loads, through a link in its own folder. The dynamic linker would look for this file's
// libraries beside that link, so it has none, and loads the back end from beside its true place.

#include <dlfcn.h>

#include <cstdio>
#include <filesystem>

extern "C" {

[[gnu::visibility("default")]] void* nixl_plugin_init() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&nixl_plugin_init), &self);
  std::error_code ignored;
  const auto path =
      std::filesystem::canonical(self.dli_fname, ignored).replace_filename("libgpuwire_nixl.so");
  void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library != nullptr)
    return reinterpret_cast<void* (*)()>(dlsym(library, "gpuwire_nixl_plugin"))();
  std::fprintf(stderr, "GPUWIRE: %s\n", dlerror());
  return nullptr;
}

[[gnu::visibility("default")]] void nixl_plugin_fini() {}
}
