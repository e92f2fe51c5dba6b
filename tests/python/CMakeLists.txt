function(add_pytest name interpreter)
  add_test(NAME Python.${name} COMMAND ${interpreter} -m pytest ${ARGN}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(Python.${name} PROPERTIES
    ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;GPUWIRE_BIN=${PROJECT_BINARY_DIR}/bin"
    LABELS python TIMEOUT 1800 COST 100) # They are the longest, so they start first.
endfunction()

add_pytest(Package ${Python_EXECUTABLE} tests/python -k "not wheel and not test_manual")
add_pytest(Manual ${Python_EXECUTABLE} tests/python/test_manual.py)

# It is compiled just as this build is, so that ccache has every object.
set(settings -Cbuild-dir=${PROJECT_BINARY_DIR}/wheel)
foreach(name CMAKE_C_COMPILER CMAKE_CXX_COMPILER GPUWIRE_CUDA GPUWIRE_WERROR)
  string(APPEND settings " -Ccmake.define.${name}=${${name}}")
endforeach()
add_pytest(Wheel ${Python_EXECUTABLE} -k wheel)
set_property(TEST Python.Wheel APPEND PROPERTY ENVIRONMENT
             "GPUWIRE_WHEEL_BUILD=${settings}")

# With PyTorch and the model, which scripts/inference-env fetches.
set(inference ${PROJECT_BINARY_DIR}/inference)
if(EXISTS ${inference}/data/model.onnx)
  add_pytest(Inference ${inference}/env/bin/python tests/python/test_inference.py)
  add_pytest(Torch ${inference}/env/bin/python
             tests/python/test_correlator.py tests/python/test_nixl.py
             tests/python/test_prefill_decode.py tests/python/test_tensors.py)
  add_test(NAME Python.EnableNixl COMMAND ${inference}/env/bin/python -m gpuwire nixl enable)
  set_tests_properties(Python.EnableNixl PROPERTIES FIXTURES_SETUP nixl LABELS python
    ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
  set_tests_properties(Python.Torch PROPERTIES FIXTURES_REQUIRED nixl ENVIRONMENT_MODIFICATION
    PYTHONPATH=path_list_append:${CMAKE_CURRENT_SOURCE_DIR}/nixl_first)
  set_property(TEST Python.Inference Python.Torch APPEND PROPERTY ENVIRONMENT
               GPUWIRE_INFERENCE_DATA=${inference}/data)
  set_tests_properties(Python.Inference PROPERTIES RUN_SERIAL TRUE) # Its UDP must lose nothing.
endif()
