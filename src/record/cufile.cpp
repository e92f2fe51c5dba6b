#include "record/cufile.h"

#include <cufile.h>

#include <cerrno>

#include "base/shared_library.h"

namespace gpuwire::detail::cufile {
namespace {

void check(const CUfileError_t& status, const std::string& what) {
  if (status.err == CU_FILE_SUCCESS) return;
  throw Error(
      Layer::system, "cuFile cannot " + what + ": " + cufileop_status_error(status.err),
      "See cufile.log; in a container, cuFile needs /run/udev. Or record with the method direct.");
}

struct Library {
  Library() { check(library.find<decltype(cuFileDriverOpen)>("cuFileDriverOpen")(), "start"); }

  SharedLibrary library{"libcufile.so.0",
                        "the CUDA toolkit's libcufile, or nvidia-cufile from PyPI"};
  decltype(cuFileHandleRegister)* add =
      library.find<decltype(cuFileHandleRegister)>("cuFileHandleRegister");
  decltype(cuFileHandleDeregister)* remove =
      library.find<decltype(cuFileHandleDeregister)>("cuFileHandleDeregister");
  decltype(cuFileWrite)* write = library.find<decltype(cuFileWrite)>("cuFileWrite");
};

const Library& library() {
  static const Library loaded;
  return loaded;
}

}  // namespace

void require() {
  library();
}

std::shared_ptr<void> open(int file) {
  CUfileDescr_t description{};
  description.type = CU_FILE_HANDLE_TYPE_OPAQUE_FD;
  description.handle.fd = file;
  CUfileHandle_t handle = nullptr;
  check(library().add(&handle, &description), "use the file");
  return {handle, library().remove};
}

std::size_t write(void* handle, const std::byte* device_memory, std::size_t bytes,
                  std::uint64_t offset) {
  std::size_t done = 0;
  while (done < bytes) {
    const ssize_t written =
        library().write(handle, device_memory, bytes - done, static_cast<off_t>(offset + done),
                        static_cast<off_t>(done));
    if (written <= 0) {
      if (written != -1) errno = EIO;  // One of cuFile's own codes.
      break;
    }
    done += written;
  }
  return done;
}

}  // namespace gpuwire::detail::cufile
