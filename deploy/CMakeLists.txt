# The lab is shoal-lab beside the other programs, in the build folder as when installed.
file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/lab ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/shoal-lab SYMBOLIC)

install(PROGRAMS lab TYPE BIN RENAME shoal-lab)
install(DIRECTORY lab.d DESTINATION share/shoal)
