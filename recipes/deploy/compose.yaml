services:
  app:
    build: {context: ../.., dockerfile: recipes/deploy/Dockerfile}
    deploy: {replicas: 3}
    restart: unless-stopped
    stop_grace_period: 45s
    environment:
      COORDKIT_DISCOVER: "app:2888"  # the service's name stands for each of its containers
      COORDKIT_DATA_DIR: /var/lib/app/member
      COORDKIT_KEY_FILE: /etc/app/ensemble.pem
    volumes:
      - /var/lib/app  # one for each container; they would share a volume with a name
      - ./keys:/etc/app:ro  # the directory, so that a replaced key is seen
    healthcheck:
      test: [CMD, sh, ready.sh]
      interval: 10s
      timeout: 15s
      start_period: 60s
