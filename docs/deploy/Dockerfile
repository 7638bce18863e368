# From the top of the repository: docker build -f docs/deploy/Dockerfile -t stablehand .
FROM python:3.13-slim AS build
COPY . /src
RUN python -m venv /opt/stablehand \
    && /opt/stablehand/bin/pip install --no-cache-dir "/src[docker,kubernetes]"

FROM python:3.13-slim
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/stablehand stablehand
COPY --from=build /opt/stablehand /opt/stablehand
ENV PATH=/opt/stablehand/bin:$PATH STABLEHAND_CONFIG=/etc/stablehand/config.toml
USER 10001:10001
VOLUME /var/lib/stablehand
EXPOSE 8470 8471
ENTRYPOINT ["stablehand"]
CMD ["serve"]
