<?xml version="1.0"?>
<configuration>
  <property><name>mitten.master.port</name><value>8700</value></property>
  <property><name>mitten.pool.min-workers</name><value>1</value></property>
  <property><name>mitten.pool.max-workers</name><value>3</value></property>
</configuration>
