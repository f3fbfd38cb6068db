<launch>
  <arg name="parameters" description="A parameter file such as config/parameters.yaml"/>
  <arg name="executable" default="pick_node" description="pick_node or tracking_node"/>
  <arg name="color" default="/camera/camera/color/image_raw"/>
  <arg name="depth" default="/camera/camera/aligned_depth_to_color/image_raw"/>
  <arg name="camera_info" default="/camera/camera/color/camera_info"/>

  <node pkg="rscs6d_ros" exec="$(var executable)" output="screen">
    <param from="$(var parameters)"/>
    <remap from="color" to="$(var color)"/>
    <remap from="depth" to="$(var depth)"/>
    <remap from="camera_info" to="$(var camera_info)"/>
  </node>
</launch>
