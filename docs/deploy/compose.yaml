# Stablehand in a container, with its runners beside it on the same engine. docs/containers.md has
# the commands.
services:
  stablehand:
    build:
      context: ../..
      dockerfile: docs/deploy/Dockerfile
    image: stablehand
    restart: unless-stopped
    environment:
      STABLEHAND_CONFIG: /var/lib/stablehand/config.toml # set-up writes it
      STABLEHAND_STATE_DIR: /var/lib/stablehand/state
      STABLEHAND_LISTEN: 0.0.0.0:8470
    ports:
      - 127.0.0.1:${PORT:-8470}:8470
    group_add:
      - ${DOCKER_GID:?set it to the group that /var/run/docker.sock has in a container, which is 0 on Docker Desktop}
    volumes:
      - /var/run/docker.sock:/var/run/docker.sock
      - home:/var/lib/stablehand
      # It stays empty, and shows how much of the engine's disk is free.
      - disk:/var/lib/docker:ro

volumes:
  home:
  disk:
