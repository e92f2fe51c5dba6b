#include "module.h"

#include "gpuwire/memory.h"
#include "gpuwire/version.h"

NB_MODULE(_native, module) {
  namespace python = gpuwire::python;
  // Daemon threads keep their objects to the end, which is no leak of ours.
  nanobind::set_leak_warnings(false);
  python::translate_errors();
  module.def("_version", gpuwire::version);
  module.def("gpu_count", gpuwire::gpu_count,
             "The usable GPUs: 0 with no GPU, no driver, or a build without CUDA.");
  python::bind_array(module);
  python::bind_background(module);
  python::bind_batches(module);
  python::bind_receiving(module);
  python::bind_recorder(module);
  python::bind_sender(module);
  python::bind_sending(module);
  python::bind_stream(module);
  python::bind_requests(module);
  python::bind_selections(module);
  python::bind_transfer(module);
  python::bind_blocks(module);
  python::bind_bench(module);
}
