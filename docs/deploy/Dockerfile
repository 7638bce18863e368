# From the top of the repository: docker build -f docs/deploy/Dockerfile -t stablehand .
ARG BASE=python:3.13-slim

FROM $BASE AS build
COPY . /src
RUN python3 -m venv /opt/stablehand \
    && /opt/stablehand/bin/pip install --no-cache-dir "/src[docker,kubernetes]"

FROM $BASE
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/stablehand stablehand
COPY --from=build /opt/stablehand /opt/stablehand
ENV PATH=/opt/stablehand/bin:$PATH STABLEHAND_CONFIG=/etc/stablehand/config.toml
USER 10001:10001
VOLUME /var/lib/stablehand
EXPOSE 8470 8471
ENTRYPOINT ["stablehand"]
CMD ["serve"]
