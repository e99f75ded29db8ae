# yaml-language-server: $schema=docs/inventory.schema.json
hosts:
  # fleet makes this host itself, on loopback: ./inv census --host lab
  lab:
    builtin: true

  # A worked example. Replace it with your own, or let `./inv adopt --host NAME` write the entry.
  frank-zealot:
    ssh: dank@frank-zealot
    groups: [nvidia]
    services:
      chat:
        engine: llamacpp
        unit: frank-chat
        port: 8080
        script: /home/dank/serve-chat.sh
        env_file: /home/dank/chat.env
        env_file_var: FRANK_CHAT_ENV_FILE # tells the script to read another env file
        pause: [ninja] # held still during the window
        arms:
          q8-2x128k: {CTX_SIZE: 262144, PARALLEL: 2, KV_CACHE_TYPE: q8_0}
          q4-2x200k: {CTX_SIZE: 409600, PARALLEL: 2, KV_CACHE_TYPE: q4_0}
          next-build: {LLAMA_BIN: /home/dank/llama.cpp-next/build/bin/llama-server}
