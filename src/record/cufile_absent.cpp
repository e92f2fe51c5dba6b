#include "gpuwire/error.h"
#include "record/cufile.h"

namespace gpuwire::detail::cufile {

void require() {
  throw Error(Layer::build, "this build has no cuFile",
              "Build with CUDA, after installing the toolkit's libcufile-dev or running "
              "scripts/fetch-cufile.");
}

std::shared_ptr<void> open(int /*file*/) {
  require();
  return nullptr;
}

std::size_t write(void* /*handle*/, const std::byte* /*device_memory*/, std::size_t /*bytes*/,
                  std::uint64_t /*offset*/) {
  require();
  return 0;
}

}  // namespace gpuwire::detail::cufile
