<?xml version="1.0"?>
<package format="3">
  <name>rscs6d_ros</name>
  <version>0.1.0</version>
  <description>6D object poses and picks from an RGB-D camera's topics. Install the rscs6d Python package with pip.</description>
  <maintainer email="maintainers@users.noreply.rscs6d.example">rscs6d maintainers</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>launch_xml</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>tf2_ros_py</exec_depend>
  <exec_depend>vision_msgs</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
