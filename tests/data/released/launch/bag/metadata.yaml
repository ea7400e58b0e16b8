rosbag2_bagfile_information:
  version: 8
  storage_identifier: mcap
  starting_time:
    nanoseconds_since_epoch: 1798899072611413315
  duration:
    nanoseconds: 7835267353
  message_count: 456
  topics_with_message_count:
  - topic_metadata:
      name: /task_explore/run
      type: std_msgs/msg/String
      serialization_format: cdr
      offered_qos_profiles: "- history: 1\n  depth: 1\n  reliability: 1\n  durability:\
        \ 1\n  deadline:\n    sec: 0\n    nsec: 0\n  lifespan:\n    sec: 0\n    nsec:\
        \ 0\n  liveliness: 1\n  liveliness_lease_duration:\n    sec: 0\n    nsec:\
        \ 0\n  avoid_ros_namespace_conventions: false\n"
      type_description_hash: ''
    message_count: 1
  - topic_metadata:
      name: /task_explore/status
      type: diagnostic_msgs/msg/DiagnosticArray
      serialization_format: cdr
      offered_qos_profiles: "- history: 1\n  depth: 1\n  reliability: 1\n  durability:\
        \ 1\n  deadline:\n    sec: 0\n    nsec: 0\n  lifespan:\n    sec: 0\n    nsec:\
        \ 0\n  liveliness: 1\n  liveliness_lease_duration:\n    sec: 0\n    nsec:\
        \ 0\n  avoid_ros_namespace_conventions: false\n"
      type_description_hash: ''
    message_count: 27
  - topic_metadata:
      name: /task_explore/model
      type: std_msgs/msg/String
      serialization_format: cdr
      offered_qos_profiles: "- history: 1\n  depth: 1\n  reliability: 1\n  durability:\
        \ 1\n  deadline:\n    sec: 0\n    nsec: 0\n  lifespan:\n    sec: 0\n    nsec:\
        \ 0\n  liveliness: 1\n  liveliness_lease_duration:\n    sec: 0\n    nsec:\
        \ 0\n  avoid_ros_namespace_conventions: false\n"
      type_description_hash: ''
    message_count: 4
  - topic_metadata:
      name: /task_explore/model/matrix
      type: std_msgs/msg/Float64MultiArray
      serialization_format: cdr
      offered_qos_profiles: "- history: 1\n  depth: 1\n  reliability: 1\n  durability:\
        \ 1\n  deadline:\n    sec: 0\n    nsec: 0\n  lifespan:\n    sec: 0\n    nsec:\
        \ 0\n  liveliness: 1\n  liveliness_lease_duration:\n    sec: 0\n    nsec:\
        \ 0\n  avoid_ros_namespace_conventions: false\n"
      type_description_hash: ''
    message_count: 4
  - topic_metadata:
      name: /task_explore/model/hessian
      type: std_msgs/msg/Float64MultiArray
      serialization_format: cdr
      offered_qos_profiles: "- history: 1\n  depth: 1\n  reliability: 1\n  durability:\
        \ 1\n  deadline:\n    sec: 0\n    nsec: 0\n  lifespan:\n    sec: 0\n    nsec:\
        \ 0\n  liveliness: 1\n  liveliness_lease_duration:\n    sec: 0\n    nsec:\
        \ 0\n  avoid_ros_namespace_conventions: false\n"
      type_description_hash: ''
    message_count: 4
  - topic_metadata:
      name: /task_explore/model/predicted_excess
      type: std_msgs/msg/Float64
      serialization_format: cdr
      offered_qos_profiles: "- history: 1\n  depth: 1\n  reliability: 1\n  durability:\
        \ 1\n  deadline:\n    sec: 0\n    nsec: 0\n  lifespan:\n    sec: 0\n    nsec:\
        \ 0\n  liveliness: 1\n  liveliness_lease_duration:\n    sec: 0\n    nsec:\
        \ 0\n  avoid_ros_namespace_conventions: false\n"
      type_description_hash: ''
    message_count: 4
  - topic_metadata:
      name: /odom
      type: nav_msgs/msg/Odometry
      serialization_format: cdr
      offered_qos_profiles: ''
      type_description_hash: ''
    message_count: 86
  - topic_metadata:
      name: /task_explore/state
      type: sensor_msgs/msg/JointState
      serialization_format: cdr
      offered_qos_profiles: "- history: 1\n  depth: 1\n  reliability: 1\n  durability:\
        \ 1\n  deadline:\n    sec: 0\n    nsec: 0\n  lifespan:\n    sec: 0\n    nsec:\
        \ 0\n  liveliness: 1\n  liveliness_lease_duration:\n    sec: 0\n    nsec:\
        \ 0\n  avoid_ros_namespace_conventions: false\n"
      type_description_hash: ''
    message_count: 81
  - topic_metadata:
      name: /task_explore/input
      type: sensor_msgs/msg/JointState
      serialization_format: cdr
      offered_qos_profiles: "- history: 1\n  depth: 1\n  reliability: 1\n  durability:\
        \ 1\n  deadline:\n    sec: 0\n    nsec: 0\n  lifespan:\n    sec: 0\n    nsec:\
        \ 0\n  liveliness: 1\n  liveliness_lease_duration:\n    sec: 0\n    nsec:\
        \ 0\n  avoid_ros_namespace_conventions: false\n"
      type_description_hash: ''
    message_count: 80
  - topic_metadata:
      name: /cmd_accel
      type: geometry_msgs/msg/AccelStamped
      serialization_format: cdr
      offered_qos_profiles: ''
      type_description_hash: ''
    message_count: 82
  - topic_metadata:
      name: /task_explore/transition
      type: sensor_msgs/msg/JointState
      serialization_format: cdr
      offered_qos_profiles: "- history: 1\n  depth: 1\n  reliability: 1\n  durability:\
        \ 1\n  deadline:\n    sec: 0\n    nsec: 0\n  lifespan:\n    sec: 0\n    nsec:\
        \ 0\n  liveliness: 1\n  liveliness_lease_duration:\n    sec: 0\n    nsec:\
        \ 0\n  avoid_ros_namespace_conventions: false\n"
      type_description_hash: ''
    message_count: 60
  - topic_metadata:
      name: /task_explore/effort
      type: sensor_msgs/msg/JointState
      serialization_format: cdr
      offered_qos_profiles: "- history: 1\n  depth: 1\n  reliability: 1\n  durability:\
        \ 1\n  deadline:\n    sec: 0\n    nsec: 0\n  lifespan:\n    sec: 0\n    nsec:\
        \ 0\n  liveliness: 1\n  liveliness_lease_duration:\n    sec: 0\n    nsec:\
        \ 0\n  avoid_ros_namespace_conventions: false\n"
      type_description_hash: ''
    message_count: 3
  - topic_metadata:
      name: /task_explore/served
      type: sensor_msgs/msg/JointState
      serialization_format: cdr
      offered_qos_profiles: "- history: 1\n  depth: 1\n  reliability: 1\n  durability:\
        \ 1\n  deadline:\n    sec: 0\n    nsec: 0\n  lifespan:\n    sec: 0\n    nsec:\
        \ 0\n  liveliness: 1\n  liveliness_lease_duration:\n    sec: 0\n    nsec:\
        \ 0\n  avoid_ros_namespace_conventions: false\n"
      type_description_hash: ''
    message_count: 20
  compression_format: ''
  compression_mode: ''
  relative_file_paths:
  - bag_0.mcap
  files:
  - path: bag_0.mcap
    starting_time:
      nanoseconds_since_epoch: 1798899072611413315
    duration:
      nanoseconds: 7835267353
    message_count: 456
  custom_data: {}
  ros_distro: ''
