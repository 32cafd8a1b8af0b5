# A trial cluster of one node from Apache's image, with a pool on it. See README.md in this folder.
name: mitten

x-hadoop: &hadoop
  image: apache/hadoop:3.4.1
  volumes:
    - ./conf/core-site.xml:/opt/hadoop/etc/hadoop/core-site.xml:ro
    - ./conf/hdfs-site.xml:/opt/hadoop/etc/hadoop/hdfs-site.xml:ro
    - ./conf/yarn-site.xml:/opt/hadoop/etc/hadoop/yarn-site.xml:ro

services:
  namenode:
    <<: *hadoop
    hostname: namenode
    command: [hdfs, namenode]
    environment:
      # The image formats this folder if it is missing.
      ENSURE_NAMENODE_DIR: /tmp/dfs/name

  datanode:
    <<: *hadoop
    hostname: datanode
    command: [hdfs, datanode]

  resourcemanager:
    <<: *hadoop
    hostname: resourcemanager
    command: [yarn, resourcemanager]
    ports: ["127.0.0.1:8088:8088"]

  nodemanager:
    <<: *hadoop
    hostname: nodemanager
    command: [yarn, nodemanager]
    # The pool's master runs here.
    ports: ["127.0.0.1:8700:8700"]

  mitten:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    image: mitten
    depends_on: [namenode, datanode, resourcemanager, nodemanager]
    stop_grace_period: 1m
    environment:
      HADOOP_CONF_DIR: /etc/mitten
      MITTEN_CONF_DIR: /etc/mitten
      # The user of Apache's image, who may make a home in HDFS.
      HADOOP_USER_NAME: hadoop
    volumes:
      - ./conf:/etc/mitten:ro
