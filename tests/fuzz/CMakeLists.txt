gpuwire_add_test_objects(fuzz_targets files.cpp packets.cpp peers.cpp protocols.cpp)

# It replays each target's seeds and findings.
gpuwire_add_test_objects(fuzz fuzz_test.cpp)
gpuwire_add_test_program(fuzz_tests LABELS fuzz
  LINK gpuwire_test_fuzz gpuwire_test_fuzz_targets gpuwire_inspect)

if(CMAKE_CXX_FLAGS MATCHES fuzzer)
  # Only what the targets reach of the tests' support.
  gpuwire_add_test_objects(fuzz_main main.cpp ../support/captures.cpp ../support/files.cpp
    ../support/frames.cpp ../support/instruments.cpp ../support/reference.cpp ../support/sockets.cpp)
  add_executable(gpuwire_fuzz)
  target_link_libraries(gpuwire_fuzz PRIVATE gpuwire_test_fuzz_main gpuwire_test_fuzz_targets
    gpuwire_inspect ${gpuwire_objects} gpuwire_no_cuda)
  target_link_options(gpuwire_fuzz PRIVATE -fsanitize=fuzzer)
endif()
