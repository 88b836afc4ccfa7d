# The page's sources become C arrays. Its scripts are one program, in this order.
set(page_style page/page.css page/pictures.css page/fleet.css)
set(page_script
    page/words.js page/dom.js page/probe.js page/job.js page/chart.js page/table.js page/heat.js
    page/steps.js page/ranks.js page/timeline.js page/network.js page/profile.js page/training.js
    page/machines.js page/hang.js page/figures.js page/evidence.js page/sweep.js page/main.js)
add_custom_command(
  OUTPUT page_assets.c
  COMMAND ${CMAKE_COMMAND} "-DSTYLE=${page_style}" "-DSCRIPT=${page_script}"
          -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/page_assets.c -P page/embed.cmake
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS ${page_style} ${page_script} page/embed.cmake
  VERBATIM)

rw_module(rw_report)
target_sources(rw_report PRIVATE page_assets.c)
target_link_libraries(rw_report PUBLIC rw_model PRIVATE PkgConfig::YAJL PkgConfig::ZLIB)
