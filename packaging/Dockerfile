# After `cargo xtask dist`:  docker build -t memsampler -f packaging/Dockerfile target/dist
FROM scratch
COPY memsampler /usr/bin/memsampler
ENTRYPOINT ["/usr/bin/memsampler"]
