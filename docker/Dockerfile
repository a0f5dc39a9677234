# TI's TIDL tools and onnxruntime for the TDA4VM. `edgekit compile --toolchain docker` builds this image
# with the arguments for its --sdk; the defaults are those of SDK 11.2. Build it for linux/amd64.
ARG UBUNTU=22.04
FROM ubuntu:${UBUNTU}

ENV LANG=C.UTF-8

# Ubuntu drops superseded packages, so pinned versions would soon break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates curl graphviz libglib2.0-0 libgomp1 libgtk-3-0 libprotobuf-dev libprotoc-dev \
        libyaml-cpp-dev python3 python3-pip python3-setuptools \
    && rm -rf /var/lib/apt/lists/*

ARG WHEEL_URL=https://software-dl.ti.com/jacinto7/esd/tidl-tools/11_02_04_00/OSRT_TOOLS/X86_64_LINUX/UBUNTU_22_04/onnxruntime_tidl-1.15.0-cp310-cp310-linux_x86_64.whl
ARG NUMPY=1.23.0
ARG PROTOBUF=3.20.3
# This pip is the last to run on Python 3.6, and reads the wheel tags that Ubuntu 18.04's does not.
# The wheel's address pins it.
# hadolint ignore=DL3013
RUN python3 -m pip install --no-cache-dir pip==21.3.1 \
    && python3 -m pip install --no-cache-dir "numpy==${NUMPY}" "protobuf==${PROTOBUF}" "${WHEEL_URL}"

# TI renamed the chip's folder during 11.x, so each address is tried in turn.
ARG TOOLS_URLS="https://software-dl.ti.com/jacinto7/esd/tidl-tools/11_02_04_00/TIDL_TOOLS/J721E/tidl_tools.tar.gz https://software-dl.ti.com/jacinto7/esd/tidl-tools/11_02_04_00/TIDL_TOOLS/AM68PA/tidl_tools.tar.gz"
WORKDIR /opt
RUN for url in ${TOOLS_URLS}; do \
        if curl --fail --silent --show-error --location --retry 3 --output tools.tar.gz "${url}"; then break; fi; \
    done \
    && tar --no-same-owner -xzf tools.tar.gz \
    && rm tools.tar.gz \
    && test -f tidl_tools/tidl_model_import_onnx.so \
    && if [ ! -e tidl_tools/libvx_tidl_rt.so.1.0 ]; then ln -s libvx_tidl_rt.so tidl_tools/libvx_tidl_rt.so.1.0; fi

ENV TIDL_TOOLS_PATH=/opt/tidl_tools LD_LIBRARY_PATH=/opt/tidl_tools
WORKDIR /tmp
