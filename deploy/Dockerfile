# From the project's root, for amd64 or arm64:
#   docker build -f deploy/Dockerfile -t padserve:local .
# The kernels choose their instruction set at run time, so one image suits every CPU of its architecture.

FROM debian:bookworm-slim AS base
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3 \
    && rm -rf /var/lib/apt/lists/*

FROM base AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev python3-dev python3-venv
WORKDIR /source
COPY pyproject.toml CMakeLists.txt constraints.txt README.md LICENSE ./
COPY kernels kernels
COPY app app
# Empty for a smaller image, which speaks no gRPC and reads no ONNX files.
ARG EXTRAS=[grpc,onnx]
RUN python3 -m venv /opt/padserve \
    && /opt/padserve/bin/pip install --no-cache-dir --constraint constraints.txt ".$EXTRAS"

FROM base AS runtime
# A Debian package such as intel-opencl-icd or mesa-opencl-icd. NVIDIA's container toolkit mounts its own driver, and
# needs only the file that names it.
ARG OPENCL_DRIVER=
RUN if [ -n "$OPENCL_DRIVER" ]; then \
        apt-get update \
        && apt-get install --yes --no-install-recommends $OPENCL_DRIVER \
        && rm -rf /var/lib/apt/lists/*; \
    fi \
    && mkdir -p /etc/OpenCL/vendors \
    && echo libnvidia-opencl.so.1 > /etc/OpenCL/vendors/nvidia.icd \
    && useradd --uid 10001 --user-group --home-dir /tmp --shell /usr/sbin/nologin padserve
COPY --from=build /opt/padserve /opt/padserve
COPY examples/models /opt/padserve/models
ENV PATH=/opt/padserve/bin:/usr/bin:/bin \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PADSERVE_HOST=0.0.0.0 \
    PADSERVE_PORT=8000 \
    PADSERVE_MODELS=/opt/padserve/models
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=5s --timeout=5s --start-period=3m \
    CMD python3 -c "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:$PADSERVE_PORT/health/ready')"
ENTRYPOINT ["padserve"]
CMD ["serve"]

# For the load profile of docker-compose.yml.
FROM build AS load
RUN /opt/padserve/bin/pip install --no-cache-dir --constraint constraints.txt locust
COPY deploy/load /load
USER 10001:10001
ENTRYPOINT ["/opt/padserve/bin/locust", "--locustfile", "/load/locustfile.py"]

# For the gateway examples: MiniLM behind Triton, on one CPU core. It downloads the model when it starts.
FROM base AS triton
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libpython3.11 python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /tmp --shell /usr/sbin/nologin triton
COPY pyproject.toml ./
RUN python3 -m venv /opt/triton \
    && /opt/triton/bin/pip install --no-cache-dir "pip>=25.1" \
    && /opt/triton/bin/pip install --no-cache-dir --group triton
COPY examples/gateway /example
USER 10001:10001
ENTRYPOINT ["/opt/triton/bin/python", "/example/run_triton.py", "--model-repository=/example/triton"]
CMD ["--http-port=8001", "--allow-grpc=false", "--allow-metrics=false"]

# The last stage is the default one.
FROM runtime
