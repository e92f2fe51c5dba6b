// Reads a capture as ordered batches, on the CPU if there is no GPU.
//
//   read_capture CONFIG STAGE CAPTURE

#include <gpuwire/gpuwire.h>

#include <cstdio>

int main(int argc, char** argv) {
  if (argc != 4) {
    std::fputs("usage: read_capture CONFIG STAGE CAPTURE\n", stderr);
    return 2;
  }
  try {
    gpuwire::Stream stream{gpuwire::load_config(argv[1]), {.portable = true, .pcap = argv[3]}};
    for (const gpuwire::Batch batch : stream.reorder(argv[2]).batches()) {
      std::printf("batch %ld: %zu of %zu packets\n", batch.id(), batch.present_count(),
                  batch.slots());
    }
  } catch (const gpuwire::Error& error) {
    std::fprintf(stderr, "%s\n%s\n", error.what(), error.advice());
    return 1;
  }
}
