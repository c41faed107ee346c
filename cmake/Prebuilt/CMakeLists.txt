# What scripts/wheel.sh gives scikit-build-core in place of the whole project.
# It installs from the finished build in GDN_BUILD_DIR, so nothing is compiled
# a second time.

cmake_minimum_required(VERSION 3.24)
project(gdn_prebuilt NONE)
install(SCRIPT ${GDN_BUILD_DIR}/cmake_install.cmake COMPONENT wheel)
