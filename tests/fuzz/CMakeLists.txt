# With libFuzzer in the variant that is built for it, and with driver.c in the others.
file(GLOB sources CONFIGURE_DEPENDS fuzz*.c mutate*.c frames.c ../bench/accuracy/sim_*.c)
add_executable(fuzz ${sources})
target_include_directories(fuzz PRIVATE ../bench/accuracy)
target_link_libraries(fuzz PRIVATE rw_cli test_simulator PkgConfig::YAJL)
target_link_options(fuzz PRIVATE LINKER:--wrap=clock_gettime)

if(RANKWATCH_SANITIZE MATCHES fuzzer)
  target_compile_options(fuzz PRIVATE -fno-sanitize=fuzzer-no-link)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
  target_compile_definitions(rw_base PRIVATE RW_FUZZING)
else()
  target_sources(fuzz PRIVATE driver.c)
endif()
