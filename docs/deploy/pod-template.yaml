# A `pod_template_file` that gives each runner a Docker daemon of its own, for `container:` jobs,
# service containers and `docker build`. The daemon is privileged, so a job can take over its node.
apiVersion: v1
kind: Pod
spec:
  initContainers:
    # A `container:` job mounts the runner's Node.js by path, so the daemon needs a copy.
    # With no `image`, this has the runner's.
    - name: externals
      command: [cp, -r, /home/runner/externals/., /externals]
      # A quota on CPU or memory needs these on every container.
      resources:
        limits: { cpu: 500m, memory: 256Mi }
      volumeMounts:
        - { name: externals, mountPath: /externals }
    - name: docker # by this name it gets the proxy and the private CA
      image: docker:dind
      restartPolicy: Always # a sidecar: the runner starts once its probe passes
      command: [sh, -c]
      args:
        # With a larger MTU than the Pod's, downloads in a job's containers hang.
        - >-
          read -r mtu </sys/class/net/eth0/mtu || mtu=1500;
          exec dockerd-entrypoint.sh dockerd --group=123
          --host=unix:///run/dind/docker.sock --host=unix:///var/run/docker.sock
          --mtu=$mtu --default-network-opt=bridge=com.docker.network.driver.mtu=$mtu
      resources: # Builds, services and `container:` jobs run within these.
        requests: { cpu: 500m, memory: 1Gi }
        limits: { cpu: "2", memory: 4Gi }
      securityContext:
        privileged: true
      startupProbe:
        exec:
          command: [docker, --host=unix:///run/dind/docker.sock, info]
        periodSeconds: 2
        failureThreshold: 60
      volumeMounts:
        - { name: externals, mountPath: /home/runner/externals }
        - { name: work, mountPath: /home/runner/_work }
        - { name: socket, mountPath: /run/dind }
  containers:
    - name: runner
      env:
        - { name: DOCKER_HOST, value: "unix:///run/dind/docker.sock" }
      resources:
        requests: { cpu: "2", memory: 4Gi }
      volumeMounts:
        - { name: work, mountPath: /home/runner/_work }
        - { name: socket, mountPath: /run/dind }
  volumes:
    - { name: externals, emptyDir: {} }
    - { name: work, emptyDir: {} }
    - { name: socket, emptyDir: {} }
