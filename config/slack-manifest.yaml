# Paste this at https://api.slack.com/apps: Create New App, From a manifest.
# It is for Socket Mode; docs/slack.md gives the changes for the Events API.
display_information:
  name: chatkeep
  description: An assistant that remembers.
features:
  app_home:
    home_tab_enabled: false
    messages_tab_enabled: true
    messages_tab_read_only_enabled: false
  bot_user:
    display_name: chatkeep
    always_online: true
  slash_commands:
    - command: /chatkeep
      description: Give the assistant a command
      usage_hint: help | new | stop | status
      should_escape: true
oauth_config:
  scopes:
    bot:
      - app_mentions:read
      - channels:history
      - channels:read
      - chat:write
      - commands
      - files:read
      - files:write
      - groups:history
      - groups:read
      - im:history
      - im:read
      - mpim:history
      - mpim:read
      - users:read
settings:
  event_subscriptions:
    bot_events:
      - app_mention
      - message.channels
      - message.groups
      - message.im
      - message.mpim
  interactivity:
    is_enabled: true
  org_deploy_enabled: false
  socket_mode_enabled: true
  token_rotation_enabled: false
