<?xml version="1.0" encoding="UTF-8"?>
<!--
  An example of the queues inside a pool. The keys are Hadoop's, with jobs in the place of
  applications, so a copy of the cluster's own file works too. docs/scheduling.md has every key.

    root
      default    30%, shared evenly among its jobs
      etl        70%, and never more than 90%
        hourly   two thirds of that, never preempted
        nightly  one third, three jobs at a time
-->
<configuration>

  <property>
    <name>yarn.scheduler.capacity.root.queues</name>
    <value>default,etl</value>
  </property>

  <!-- Siblings' percentages add up to 100. A queue may borrow whatever the others leave idle. -->
  <property>
    <name>yarn.scheduler.capacity.root.default.capacity</name>
    <value>30</value>
  </property>
  <property>
    <name>yarn.scheduler.capacity.root.default.ordering-policy</name>
    <value>fair</value>
  </property>

  <property>
    <name>yarn.scheduler.capacity.root.etl.capacity</name>
    <value>70</value>
  </property>
  <property>
    <name>yarn.scheduler.capacity.root.etl.maximum-capacity</name>
    <value>90</value>
  </property>
  <property>
    <name>yarn.scheduler.capacity.root.etl.queues</name>
    <value>hourly,nightly</value>
  </property>

  <!-- Weights need not add up to anything. -->
  <property>
    <name>yarn.scheduler.capacity.root.etl.hourly.capacity</name>
    <value>2w</value>
  </property>
  <property>
    <name>yarn.scheduler.capacity.root.etl.hourly.disable_preemption</name>
    <value>true</value>
  </property>

  <property>
    <name>yarn.scheduler.capacity.root.etl.nightly.capacity</name>
    <value>1w</value>
  </property>
  <property>
    <name>yarn.scheduler.capacity.root.etl.nightly.max-parallel-apps</name>
    <value>3</value>
  </property>

  <!-- Skip a job for 3 s once it has been unable to use free room three times running. -->
  <property>
    <name>yarn.scheduler.capacity.app-backoff.enabled</name>
    <value>true</value>
  </property>

</configuration>
