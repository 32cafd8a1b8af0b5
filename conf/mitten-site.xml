<?xml version="1.0" encoding="UTF-8"?>
<!--
  An example of a pool's settings. Copy this folder, edit it, and point MITTEN_CONF_DIR at the copy.
  `mitten config check` finds mistakes; docs/configuration.md has every key.
-->
<configuration>

  <!-- Each worker is one YARN container. A task books one vcore, and that share of the memory. -->
  <property>
    <name>mitten.worker.memory-mb</name>
    <value>4096</value>
  </property>
  <property>
    <name>mitten.worker.vcores</name>
    <value>4</value>
  </property>

  <!-- The pool grows with demand up to this size. Queues' maximums are shares of it. -->
  <property>
    <name>mitten.pool.max-workers</name>
    <value>20</value>
  </property>

  <!-- Keep one worker idle beside the busy ones, so that a new job never waits for YARN. -->
  <property>
    <name>mitten.pool.min-idle-workers</name>
    <value>1</value>
  </property>

  <!-- Any other idle worker goes back to YARN after this long. -->
  <property>
    <name>mitten.pool.idle-timeout</name>
    <value>10m</value>
  </property>

  <!-- A second shape, for jobs that name the profile "big". It takes the keys above unless it has its own. -->
  <property>
    <name>mitten.profile.big.memory-mb</name>
    <value>8192</value>
  </property>
  <property>
    <name>mitten.profile.big.max-workers</name>
    <value>2</value>
  </property>
  <property>
    <name>mitten.profile.big.min-idle-workers</name>
    <value>0</value>
  </property>

  <!-- The cluster's queue that pays for the whole pool. The pool's own queues are in the other file. -->
  <property>
    <name>mitten.yarn.queue</name>
    <value>${env.POOL_YARN_QUEUE:-default}</value>
  </property>

  <!-- For a firewall: clients and workers both use the master's one port. -->
  <property>
    <name>mitten.master.port</name>
    <value>18600-18620</value>
  </property>

  <!-- Serve the API and the workers over TLS. With Kerberos that is the default, and a pool that stays for more than a
       week also needs mitten.security.keytab and mitten.security.principal.
  <property>
    <name>mitten.security.tls</name>
    <value>true</value>
  </property>
  -->

  <!-- Let a queue that stays under its guarantee for 15 s take room back by force. -->
  <property>
    <name>mitten.scheduler.preemption.enabled</name>
    <value>true</value>
  </property>

</configuration>
