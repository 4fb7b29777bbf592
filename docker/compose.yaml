name: byzwire-demo
services:
  setup:
    image: byzwire:local
    pull_policy: never
    read_only: true
    tmpfs: [/tmp]
    security_opt: ['no-new-privileges:true']
    cap_drop: [ALL]
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args: {BASE_IMAGE: '${BASE_IMAGE:-python:3.11-slim}'}
    user: '0'
    cap_add: [CHOWN, SETUID, SETGID]
    command: [setup]
    network_mode: none
    volumes: ['./project:/project:ro', 'kernels:/kernels', 'keys-server:/keys/server', 'keys-worker-0:/keys/worker-0',
      'keys-worker-1:/keys/worker-1', 'keys-worker-2:/keys/worker-2', 'keys-worker-3:/keys/worker-3', 'keys-worker-4:/keys/worker-4',
      'keys-worker-5:/keys/worker-5', 'keys-worker-6:/keys/worker-6', 'keys-worker-7:/keys/worker-7', 'keys-worker-8:/keys/worker-8',
      'keys-worker-9:/keys/worker-9', 'keys-worker-10:/keys/worker-10', 'keys-worker-11:/keys/worker-11', 'keys-worker-12:/keys/worker-12',
      'keys-worker-13:/keys/worker-13', 'keys-worker-14:/keys/worker-14', 'keys-worker-15:/keys/worker-15']
  server:
    image: byzwire:local
    pull_policy: never
    read_only: true
    tmpfs: [/tmp]
    security_opt: ['no-new-privileges:true']
    cap_drop: [ALL]
    restart: on-failure:10
    networks: [training]
    stop_grace_period: 30s
    environment: {BYZWIRE_KEYS: /keys, BYZWIRE_METRICS: '0.0.0.0:9100', BYZWIRE_PACE: '${BYZWIRE_PACE:-0.5}', no_proxy: server}
    volumes: ['./project:/project:ro', 'kernels:/kernels:ro', 'keys-server:/keys:ro', 'runs:/runs']
    command: [server, /project/experiment.toml, --listen, '0.0.0.0:7700', --out, /runs/run, --resume]
    depends_on:
      setup: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, byzwire, health, --server, '127.0.0.1:7700']
      interval: 5s
      timeout: 20s
      start_period: 10m
  worker-0:
    image: byzwire:local
    pull_policy: never
    read_only: true
    tmpfs: [/tmp]
    security_opt: ['no-new-privileges:true']
    cap_drop: [ALL]
    restart: on-failure:10
    networks: [training]
    stop_grace_period: 30s
    environment: {BYZWIRE_KEYS: /keys, BYZWIRE_METRICS: '0.0.0.0:9100', BYZWIRE_SERVER: 'server:7700', BYZWIRE_ID: '0',
      BYZWIRE_STATE: /state, no_proxy: server}
    volumes: ['./project:/project:ro', 'kernels:/kernels:ro', 'keys-worker-0:/keys:ro', 'state-worker-0:/state']
    command: [worker, /project/experiment.toml]
    depends_on:
      server: {condition: service_healthy}
  worker-1:
    image: byzwire:local
    pull_policy: never
    read_only: true
    tmpfs: [/tmp]
    security_opt: ['no-new-privileges:true']
    cap_drop: [ALL]
    restart: on-failure:10
    networks: [training]
    stop_grace_period: 30s
    environment: {BYZWIRE_KEYS: /keys, BYZWIRE_METRICS: '0.0.0.0:9100', BYZWIRE_SERVER: 'server:7700', BYZWIRE_ID: '1',
      BYZWIRE_STATE: /state, no_proxy: server}
    volumes: ['./project:/project:ro', 'kernels:/kernels:ro', 'keys-worker-1:/keys:ro', 'state-worker-1:/state']
    command: [worker, /project/experiment.toml]
    depends_on:
      server: {condition: service_healthy}
  worker-2:
    image: byzwire:local
    pull_policy: never
    read_only: true
    tmpfs: [/tmp]
    security_opt: ['no-new-privileges:true']
    cap_drop: [ALL]
    restart: on-failure:10
    networks: [training]
    stop_grace_period: 30s
    environment: {BYZWIRE_KEYS: /keys, BYZWIRE_METRICS: '0.0.0.0:9100', BYZWIRE_SERVER: 'server:7700', BYZWIRE_ID: '2',
      BYZWIRE_STATE: /state, no_proxy: server}
    volumes: ['./project:/project:ro', 'kernels:/kernels:ro', 'keys-worker-2:/keys:ro', 'state-worker-2:/state']
    command: [worker, /project/experiment.toml]
    depends_on:
      server: {condition: service_healthy}
  worker-3:
    image: byzwire:local
    pull_policy: never
    read_only: true
    tmpfs: [/tmp]
    security_opt: ['no-new-privileges:true']
    cap_drop: [ALL]
    restart: on-failure:10
    networks: [training]
    stop_grace_period: 30s
    environment: {BYZWIRE_KEYS: /keys, BYZWIRE_METRICS: '0.0.0.0:9100', BYZWIRE_SERVER: 'server:7700', BYZWIRE_ID: '3',
      BYZWIRE_STATE: /state, no_proxy: server}
    volumes: ['./project:/project:ro', 'kernels:/kernels:ro', 'keys-worker-3:/keys:ro', 'state-worker-3:/state']
    command: [worker, /project/experiment.toml]
    depends_on:
      server: {condition: service_healthy}
  worker-4:
    image: byzwire:local
    pull_policy: never
    read_only: true
    tmpfs: [/tmp]
    security_opt: ['no-new-privileges:true']
    cap_drop: [ALL]
    restart: on-failure:10
    networks: [training]
    stop_grace_period: 30s
    environment: {BYZWIRE_KEYS: /keys, BYZWIRE_METRICS: '0.0.0.0:9100', BYZWIRE_SERVER: 'server:7700', BYZWIRE_ID: '4',
      BYZWIRE_STATE: /state, no_proxy: server}
    volumes: ['./project:/project:ro', 'kernels:/kernels:ro', 'keys-worker-4:/keys:ro', 'state-worker-4:/state']
    command: [worker, /project/experiment.toml]
    depends_on:
      server: {condition: service_healthy}
  worker-5:
    image: byzwire:local
    pull_policy: never
    read_only: true
    tmpfs: [/tmp]
    security_opt: ['no-new-privileges:true']
    cap_drop: [ALL]
    restart: on-failure:10
    networks: [training]
    stop_grace_period: 30s
    environment: {BYZWIRE_KEYS: /keys, BYZWIRE_METRICS: '0.0.0.0:9100', BYZWIRE_SERVER: 'server:7700', BYZWIRE_ID: '5',
      BYZWIRE_STATE: /state, no_proxy: server}
    volumes: ['./project:/project:ro', 'kernels:/kernels:ro', 'keys-worker-5:/keys:ro', 'state-worker-5:/state']
    command: [worker, /project/experiment.toml]
    depends_on:
      server: {condition: service_healthy}
  worker-6:
    image: byzwire:local
    pull_policy: never
    read_only: true
    tmpfs: [/tmp]
    security_opt: ['no-new-privileges:true']
    cap_drop: [ALL]
    restart: on-failure:10
    networks: [training]
    stop_grace_period: 30s
    environment: {BYZWIRE_KEYS: /keys, BYZWIRE_METRICS: '0.0.0.0:9100', BYZWIRE_SERVER: 'server:7700', BYZWIRE_ID: '6',
      BYZWIRE_STATE: /state, no_proxy: server}
    volumes: ['./project:/project:ro', 'kernels:/kernels:ro', 'keys-worker-6:/keys:ro', 'state-worker-6:/state']
    command: [worker, /project/experiment.toml]
    depends_on:
      server: {condition: service_healthy}
  worker-7:
    image: byzwire:local
    pull_policy: never
    read_only: true
    tmpfs: [/tmp]
    security_opt: ['no-new-privileges:true']
    cap_drop: [ALL]
    restart: on-failure:10
    networks: [training]
    stop_grace_period: 30s
    environment: {BYZWIRE_KEYS: /keys, BYZWIRE_METRICS: '0.0.0.0:9100', BYZWIRE_SERVER: 'server:7700', BYZWIRE_ID: '7',
      BYZWIRE_STATE: /state, no_proxy: server}
    volumes: ['./project:/project:ro', 'kernels:/kernels:ro', 'keys-worker-7:/keys:ro', 'state-worker-7:/state']
    command: [worker, /project/experiment.toml]
    depends_on:
      server: {condition: service_healthy}
  worker-8:
    image: byzwire:local
    pull_policy: never
    read_only: true
    tmpfs: [/tmp]
    security_opt: ['no-new-privileges:true']
    cap_drop: [ALL]
    restart: on-failure:10
    networks: [training]
    stop_grace_period: 30s
    environment: {BYZWIRE_KEYS: /keys, BYZWIRE_METRICS: '0.0.0.0:9100', BYZWIRE_SERVER: 'server:7700', BYZWIRE_ID: '8',
      BYZWIRE_STATE: /state, no_proxy: server}
    volumes: ['./project:/project:ro', 'kernels:/kernels:ro', 'keys-worker-8:/keys:ro', 'state-worker-8:/state']
    command: [worker, /project/experiment.toml]
    depends_on:
      server: {condition: service_healthy}
  worker-9:
    image: byzwire:local
    pull_policy: never
    read_only: true
    tmpfs: [/tmp]
    security_opt: ['no-new-privileges:true']
    cap_drop: [ALL]
    restart: on-failure:10
    networks: [training]
    stop_grace_period: 30s
    environment: {BYZWIRE_KEYS: /keys, BYZWIRE_METRICS: '0.0.0.0:9100', BYZWIRE_SERVER: 'server:7700', BYZWIRE_ID: '9',
      BYZWIRE_STATE: /state, no_proxy: server}
    volumes: ['./project:/project:ro', 'kernels:/kernels:ro', 'keys-worker-9:/keys:ro', 'state-worker-9:/state']
    command: [worker, /project/experiment.toml]
    depends_on:
      server: {condition: service_healthy}
  worker-10:
    image: byzwire:local
    pull_policy: never
    read_only: true
    tmpfs: [/tmp]
    security_opt: ['no-new-privileges:true']
    cap_drop: [ALL]
    restart: on-failure:10
    networks: [training]
    stop_grace_period: 30s
    environment: {BYZWIRE_KEYS: /keys, BYZWIRE_METRICS: '0.0.0.0:9100', BYZWIRE_SERVER: 'server:7700', BYZWIRE_ID: '10',
      BYZWIRE_STATE: /state, no_proxy: server}
    volumes: ['./project:/project:ro', 'kernels:/kernels:ro', 'keys-worker-10:/keys:ro', 'state-worker-10:/state']
    command: [worker, /project/experiment.toml]
    depends_on:
      server: {condition: service_healthy}
  worker-11:
    image: byzwire:local
    pull_policy: never
    read_only: true
    tmpfs: [/tmp]
    security_opt: ['no-new-privileges:true']
    cap_drop: [ALL]
    restart: on-failure:10
    networks: [training]
    stop_grace_period: 30s
    environment: {BYZWIRE_KEYS: /keys, BYZWIRE_METRICS: '0.0.0.0:9100', BYZWIRE_SERVER: 'server:7700', BYZWIRE_ID: '11',
      BYZWIRE_STATE: /state, no_proxy: server}
    volumes: ['./project:/project:ro', 'kernels:/kernels:ro', 'keys-worker-11:/keys:ro', 'state-worker-11:/state']
    command: [worker, /project/experiment.toml]
    depends_on:
      server: {condition: service_healthy}
  worker-12:
    image: byzwire:local
    pull_policy: never
    read_only: true
    tmpfs: [/tmp]
    security_opt: ['no-new-privileges:true']
    cap_drop: [ALL]
    restart: on-failure:10
    networks: [training]
    stop_grace_period: 30s
    environment: {BYZWIRE_KEYS: /keys, BYZWIRE_METRICS: '0.0.0.0:9100', BYZWIRE_SERVER: 'server:7700', BYZWIRE_ID: '12',
      BYZWIRE_STATE: /state, no_proxy: server}
    volumes: ['./project:/project:ro', 'kernels:/kernels:ro', 'keys-worker-12:/keys:ro', 'state-worker-12:/state']
    command: [worker, /project/experiment.toml]
    depends_on:
      server: {condition: service_healthy}
  worker-13:
    image: byzwire:local
    pull_policy: never
    read_only: true
    tmpfs: [/tmp]
    security_opt: ['no-new-privileges:true']
    cap_drop: [ALL]
    restart: on-failure:10
    networks: [training]
    stop_grace_period: 30s
    environment: {BYZWIRE_KEYS: /keys, BYZWIRE_METRICS: '0.0.0.0:9100', BYZWIRE_SERVER: 'server:7700', BYZWIRE_ID: '13',
      BYZWIRE_STATE: /state, BYZWIRE_ATTACK: '{ name = "ipm", z = 10.0 }', no_proxy: server}
    volumes: ['./project:/project:ro', 'kernels:/kernels:ro', 'keys-worker-13:/keys:ro', 'state-worker-13:/state']
    command: [worker, /project/experiment.toml]
    depends_on:
      server: {condition: service_healthy}
  worker-14:
    image: byzwire:local
    pull_policy: never
    read_only: true
    tmpfs: [/tmp]
    security_opt: ['no-new-privileges:true']
    cap_drop: [ALL]
    restart: on-failure:10
    networks: [training]
    stop_grace_period: 30s
    environment: {BYZWIRE_KEYS: /keys, BYZWIRE_METRICS: '0.0.0.0:9100', BYZWIRE_SERVER: 'server:7700', BYZWIRE_ID: '14',
      BYZWIRE_STATE: /state, BYZWIRE_ATTACK: '{ name = "ipm", z = 10.0 }', no_proxy: server}
    volumes: ['./project:/project:ro', 'kernels:/kernels:ro', 'keys-worker-14:/keys:ro', 'state-worker-14:/state']
    command: [worker, /project/experiment.toml]
    depends_on:
      server: {condition: service_healthy}
  worker-15:
    image: byzwire:local
    pull_policy: never
    read_only: true
    tmpfs: [/tmp]
    security_opt: ['no-new-privileges:true']
    cap_drop: [ALL]
    restart: on-failure:10
    networks: [training]
    stop_grace_period: 30s
    environment: {BYZWIRE_KEYS: /keys, BYZWIRE_METRICS: '0.0.0.0:9100', BYZWIRE_SERVER: 'server:7700', BYZWIRE_ID: '15',
      BYZWIRE_STATE: /state, BYZWIRE_ATTACK: '{ name = "ipm", z = 10.0 }', no_proxy: server}
    volumes: ['./project:/project:ro', 'kernels:/kernels:ro', 'keys-worker-15:/keys:ro', 'state-worker-15:/state']
    command: [worker, /project/experiment.toml]
    depends_on:
      server: {condition: service_healthy}
  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    security_opt: ['no-new-privileges:true']
    cap_drop: [ALL]
    networks: [training, dashboards]
    ports: ['127.0.0.1:${PROMETHEUS_PORT:-9090}:9090']
    volumes: ['./prometheus:/etc/prometheus:ro', 'prometheus:/prometheus']
  grafana:
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.1.0}
    security_opt: ['no-new-privileges:true']
    cap_drop: [ALL]
    environment: {GF_AUTH_ANONYMOUS_ENABLED: 'true', GF_AUTH_DISABLE_LOGIN_FORM: 'true', GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: 'true',
      GF_ANALYTICS_REPORTING_ENABLED: 'false', GF_ANALYTICS_CHECK_FOR_UPDATES: 'false', GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: 'false',
      GF_NEWS_NEWS_FEED_ENABLED: 'false', GF_PLUGINS_PREINSTALL_DISABLED: 'true', GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/byzwire.json}
    networks: [dashboards]
    ports: ['127.0.0.1:${GRAFANA_PORT:-3000}:3000']
    volumes: ['./grafana/dashboards:/etc/grafana/provisioning/dashboards:ro', './grafana/datasources:/etc/grafana/provisioning/datasources:ro']
networks:
  training: {internal: true}
  dashboards: {}
volumes:
  kernels: {}
  keys-server: {}
  keys-worker-0: {}
  keys-worker-1: {}
  keys-worker-2: {}
  keys-worker-3: {}
  keys-worker-4: {}
  keys-worker-5: {}
  keys-worker-6: {}
  keys-worker-7: {}
  keys-worker-8: {}
  keys-worker-9: {}
  keys-worker-10: {}
  keys-worker-11: {}
  keys-worker-12: {}
  keys-worker-13: {}
  keys-worker-14: {}
  keys-worker-15: {}
  runs: {}
  state-worker-0: {}
  state-worker-1: {}
  state-worker-2: {}
  state-worker-3: {}
  state-worker-4: {}
  state-worker-5: {}
  state-worker-6: {}
  state-worker-7: {}
  state-worker-8: {}
  state-worker-9: {}
  state-worker-10: {}
  state-worker-11: {}
  state-worker-12: {}
  state-worker-13: {}
  state-worker-14: {}
  state-worker-15: {}
  prometheus: {}
