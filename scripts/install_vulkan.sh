#!/bin/sh
# Installs a Vulkan driver that runs on the CPU, and the loader, so that VGF programs can be executed.
#
#   scripts/install_vulkan.sh [PREFIX]
#
# PREFIX defaults to .tools/vulkan in this checkout. Name any other in ARM_PASSES_VULKAN_PREFIX.
# The packages come from conda-forge because the Mesa of some distributions, Debian 12's among them,
# is too old for Arm's emulation layers.
set -eu

prefix=${1:-$(cd "$(dirname "$0")/.." && pwd)/.tools/vulkan}
case $prefix in
    -*) echo "usage: $0 [PREFIX]" >&2; exit 2 ;;
    /*) ;;
    *) prefix=$PWD/$prefix ;;
esac

is_installed() {
    [ -e "$prefix/lib/libvulkan.so.1" ] && ls "$prefix"/share/vulkan/icd.d/lvp_icd*.json >/dev/null 2>&1
}

if ! is_installed; then
    if ! command -v micromamba >/dev/null; then
        echo "install_vulkan.sh: micromamba is not on PATH. Install it, or activate a conda environment" \
            "that has conda-forge's mesa-lavapipe and libvulkan-loader." >&2
        exit 2
    fi
    # "create" would replace an environment that is already there.
    if [ -d "$prefix/conda-meta" ]; then action=install; else action=create; fi
    micromamba "$action" --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
        mesa-lavapipe libvulkan-loader
fi
echo "CPU Vulkan is in $prefix"
