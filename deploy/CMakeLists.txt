# The lab is shoal-lab beside the other programs, in the build folder as when installed.
file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/lab ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/shoal-lab SYMBOLIC)

install(PROGRAMS lab TYPE BIN RENAME shoal-lab)
install(DIRECTORY lab.d DESTINATION share/shoal)

install(FILES system/61-shoal.rules DESTINATION lib/udev/rules.d)
install(FILES system/shoal.service DESTINATION lib/systemd/system)
install(PROGRAMS system/ocf-agent DESTINATION lib/ocf/resource.d/shoal RENAME Volume)
install(FILES system/completion.bash DESTINATION share/bash-completion/completions RENAME shoalctl)
install(FILES system/alerts.yml system/corosync.conf DESTINATION share/shoal)
install(FILES ../README.md TYPE DOC)
install(DIRECTORY ../docs TYPE DOC)

install_link(../shoal.service lib/systemd/system/multi-user.target.wants/shoal.service)
foreach(program mkfs.shoal fsck.shoal mount.shoal umount.shoal shoald shoal-bench)
    install_link(shoalctl share/bash-completion/completions/${program})
endforeach()

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The shoal project")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "Several nodes mount one iSCSI LUN at once, and see one POSIX filesystem.
It runs as a FUSE daemon, takes its locks over corosync, and fences a failed
node at the disk. The lab and the benchmark need the suggested packages.")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "corosync (>= 3)")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "open-iscsi, udev")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "iproute2, jq, linux-source-6.1, resource-agents, tgt, xz-utils")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_SOURCE_DIR}/debian/postinst
                                       ${CMAKE_CURRENT_SOURCE_DIR}/debian/prerm)
include(CPack)
