global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: streamer
    static_configs:
      - targets: ["joiner:9464", "learner:9464"]

  - job_name: streamer-scorer
    authorization:
      credentials_file: /run/secrets/serve_token
    static_configs:
      - targets: ["scorer:8080"]
