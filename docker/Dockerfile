# From the top of the checkout: docker build --file docker/Dockerfile --tag mitten .

# The binary is also what runs on the nodes, so it is built for an old glibc.
FROM rust:1-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends python3-venv openjdk-17-jdk-headless maven
WORKDIR /src
COPY . .
RUN mkdir /opt/mitten && tar --extract --strip-components 1 --file "$(scripts/package)" --directory /opt/mitten

FROM debian:bookworm-slim
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home mitten
COPY --from=build /opt/mitten /opt/mitten
COPY docker/entrypoint /opt/mitten/bin/entrypoint
ENV PATH=/opt/mitten/bin:$PATH
USER mitten
WORKDIR /home/mitten
ENTRYPOINT ["entrypoint"]
