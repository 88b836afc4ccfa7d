# Writes OUTPUT, which defines what html_parts.h declares, from the files in STYLE and SCRIPT.

function(as_bytes hex result)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
  set(${result} "${bytes}" PARENT_SCOPE)
endfunction()

function(embed name)
  set(text "")
  foreach(path IN LISTS ARGN)
    file(READ ${path} part)
    string(APPEND text "${part}")
  endforeach()
  string(SHA256 digest "${text}")
  string(HEX "${text}" hex)
  as_bytes(${digest} digest)
  as_bytes(${hex} bytes)
  file(APPEND ${OUTPUT}
       "static const unsigned char ${name}[] = {${bytes}0};\n"
       "const struct rw_page_asset rw_page_${name} = {(const char *)${name}, {${digest}}};\n")
endfunction()

file(WRITE ${OUTPUT} "#include \"html_parts.h\"\n")
embed(style ${STYLE})
embed(script ${SCRIPT})
