# One host, with one service written down and the rest added by fleet.
ssh_config: ssh_config
audit:
  min_disk: 0
hosts:
  whole:
    ssh: admin@whole
    groups: [llm]
    services:
      chat:
        unit: chat
        port: 8081
        script: /home/llm/serve-chat.sh
        env_file: /home/llm/chat.env
        env_file_var: LAB_CHAT_ENV_FILE
        probes: [chat]
        command: '[ $FLEET_ARM != held ] || { touch /tmp/holding; sleep 600; }'
        model: /opt/models/SmolLM2-135M-Instruct-Q8_0.gguf
      neighbour:
        engine: llamacpp
        port: 8082
        unit: neighbour
        env_file: /etc/default/neighbour
        model: /opt/models/SmolLM2-135M-Instruct-Q8_0.gguf
      m:
        engine: llamacpp
        port: 8083
        unit: fleet-serve-m.service
        log: /var/lib/fleet/services/m/log/server.log
        model: /opt/models/SmolLM2-135M-Instruct-Q8_0.gguf
        context_per_slot: 256
        boot_timeout: 600
